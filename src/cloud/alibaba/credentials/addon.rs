//! The token file that ACK mounts into its add-ons.

use anyhow::{Context as _, Result, ensure};
use aws_lc_rs::{
    cipher::{AES_128, AES_192, AES_256, DecryptionContext, PaddedBlockDecryptingKey, UnboundCipherKey},
    iv::FixedLength,
};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use k8s_openapi::jiff::Timestamp;

use super::{Fields, Grant, Key, expiry};

pub const PATH: &str = "/var/addon/token-config";

pub fn parse(text: &str, now: Timestamp) -> Result<Grant> {
    let fields = Fields::parse(text)?;
    let keyring = fields.required("keyring")?;
    let open =
        |name| decrypt(&fields.required(name)?, keyring.as_bytes()).with_context(|| format!("cannot decrypt {name}"));
    let token = Some(open("security.token")?).filter(|token| !token.is_empty());
    let key = Key { id: open("access.key.id")?, secret: open("access.key.secret")?, token };
    let expires = expiry(&fields);
    ensure!(expires.is_none_or(|expires| now < expires), "the token has expired");
    Ok(Grant { key, expires })
}

/// Base64 of an IV and AES-CBC ciphertext.
fn decrypt(sealed: &str, keyring: &[u8]) -> Option<String> {
    let algorithm =
        [&AES_128, &AES_192, &AES_256].into_iter().zip([16, 24, 32]).find(|(_, size)| *size == keyring.len());
    let key = PaddedBlockDecryptingKey::cbc_pkcs7(UnboundCipherKey::new(algorithm?.0, keyring).ok()?).ok()?;
    let mut bytes = STANDARD.decode(sealed).ok()?;
    let (iv, text) = bytes.split_first_chunk_mut::<16>().filter(|(_, text)| !text.is_empty())?;
    let plain = key.decrypt(text, DecryptionContext::Iv128(FixedLength::from(*iv))).ok()?;
    String::from_utf8(plain.to_vec()).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Made with `openssl enc -aes-128-cbc`.
    fn file(secret: &str) -> String {
        let fields = json!({
            "access.key.id": "aXZpdml2aXZpdml2aXZpMfjTeRwwWfSoSSFTY5jROaY=",
            "access.key.secret": secret,
            "security.token": "aXZpdml2aXZpdml2aXZpM+dmE2MWFzbIA3hpXrcui8c=",
            "keyring": "0123456789abcdef",
            "expiration": "2030-01-02T15:04:05Z",
        });
        fields.to_string()
    }

    const SECRET: &str = "aXZpdml2aXZpdml2aXZpMqoUPG4m+sMReH66cLF10vY=";

    #[test]
    fn a_token_is_decrypted_until_it_expires() {
        let Grant { key, expires } = parse(&file(SECRET), Timestamp::UNIX_EPOCH).unwrap();
        assert_eq!((&*key.id, &*key.secret, key.token.as_deref()), ("STS.id", "secret", Some("token")));
        assert!(parse(&file(SECRET), expires.unwrap()).err().unwrap().to_string().contains("expired"));
    }

    #[test]
    fn a_damaged_field_is_named() {
        for secret in ["", "!", "AAAA", &SECRET[..24], &STANDARD.encode([0; 16]), &STANDARD.encode([0; 32])] {
            let error = parse(&file(secret), Timestamp::UNIX_EPOCH).err().unwrap().to_string();
            assert!(error.contains("access.key.secret"), "{secret}: {error}");
        }
    }

    #[test]
    fn fuzz_a_token_is_read_or_refused() {
        crate::fuzz::texts(&[&file(SECRET)], |text| drop(parse(text, Timestamp::UNIX_EPOCH)));
    }
}
