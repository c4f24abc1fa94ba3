//! The account's access keys, and the checks that a call passes before any product sees it.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::params::{Outcome, not_found, refusal, require};
use super::signature::{Claims, is_signed_with};
use crate::cloud::Request;

const CLOCK_TOLERANCE: Duration = Duration::from_mins(15);

#[derive(Clone, Debug)]
pub struct Key {
    pub id: String,
    pub secret: String,
    /// Empty for a permanent key.
    pub token: String,
    expires: OffsetDateTime,
}

impl Key {
    /// As in `2006-01-02T15:04:05Z`.
    pub fn expiration(&self) -> String {
        self.expires.truncate_to_second().format(&Rfc3339).expect("the year has four digits")
    }
}

#[derive(Default)]
pub struct Keys {
    valid: HashMap<String, Key>,
    issued: usize,
    nonces: HashSet<String>,
}

impl Keys {
    /// With a lifetime, it is a temporary key. Secrets and tokens hold characters that need encoding.
    pub fn issue(&mut self, lifetime: Option<Duration>) -> Key {
        self.issued += 1;
        let (serial, is_temporary) = (self.issued, lifetime.is_some());
        let key = Key {
            id: format!("{}LABKEY{serial}", if is_temporary { "STS." } else { "" }),
            secret: format!("labsecret/{serial}+key"),
            token: if is_temporary { format!("labtoken+{serial}/sts= ~*") } else { String::new() },
            expires: OffsetDateTime::now_utc() + lifetime.unwrap_or(Duration::from_hours(24 * 365)),
        };
        self.valid.insert(key.id.clone(), key.clone());
        key
    }

    pub fn revoke(&mut self, id: &str) {
        self.valid.remove(id);
    }

    /// Ends the life of every temporary key ahead of its time.
    pub fn expire_temporary(&mut self) {
        let temporary = self.valid.values_mut().filter(|key| !key.token.is_empty());
        temporary.for_each(|key| key.expires = OffsetDateTime::UNIX_EPOCH);
    }

    pub fn authenticate(&mut self, request: &Request, claims: &Claims) -> Outcome<()> {
        let key =
            self.valid.get(&claims.key_id).ok_or_else(|| not_found("InvalidAccessKeyId.NotFound", "AccessKeyId"))?;
        if !is_signed_with(request, &key.secret) {
            // The real message quotes the signed text, and with it the token.
            let message = format!("The signature does not match. The signed text has SecurityToken={}", claims.token);
            return Err(refusal("SignatureDoesNotMatch", message));
        }
        let now = OffsetDateTime::now_utc();
        require(
            claims.token == key.token,
            "InvalidSecurityToken.MismatchWithAccessKey",
            "It is not this key's token.",
        )?;
        require(now < key.expires, "InvalidSecurityToken.Expired", "The security token has expired.")?;
        let time = OffsetDateTime::parse(&claims.time, &Rfc3339).ok().filter(|_| claims.time.len() == 20);
        let time = time.ok_or_else(|| refusal("InvalidTimeStamp.Format", "The time must be UTC, in whole seconds."))?;
        require((now - time).unsigned_abs() < CLOCK_TOLERANCE, "InvalidTimeStamp.Expired", "The time is too far off.")?;
        let is_fresh = !claims.nonce.is_empty() && self.nonces.insert(claims.nonce.clone());
        require(is_fresh, "SignatureNonceUsed", "The nonce is missing, or has been used.")
    }
}
