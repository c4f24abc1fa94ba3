//! Whether certificates are valid now, and for long enough.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rustls::pki_types::{CertificateDer, pem::PemObject as _};

use super::Finding;
use crate::runtime::x509::Certificate;

const NOTICE: SignedDuration = SignedDuration::from_hours(30 * 24);

/// A certificate with its signers, all of which must be valid.
pub fn chain(what: &str, pem: &[u8], fix: &str) -> Finding {
    match Certificate::from_pem_chain(pem) {
        Ok(certificate) => judge(what, &certificate, Timestamp::now(), fix),
        Err(error) => Finding::failed(format!("{what}: {error:#}"), fix),
    }
}

/// Authorities, of which one valid is enough: a rotation leaves the old one in the bundle.
pub fn bundle(what: &str, pem: &[u8], fix: &str) -> Finding {
    let now = Timestamp::now();
    let all = CertificateDer::pem_slice_iter(pem).map_while(Result::ok).flat_map(|der| Certificate::from_der(&der));
    match all.max_by_key(|authority| ((authority.not_before..=authority.not_after).contains(&now), authority.not_after))
    {
        Some(best) => judge(what, &best, now, fix),
        None => Finding::failed(format!("{what} holds no PEM certificate"), fix),
    }
}

fn judge(what: &str, &Certificate { not_before, not_after, .. }: &Certificate, now: Timestamp, fix: &str) -> Finding {
    // Whoever renews short-lived certificates does so with a fifth of their life left, or earlier.
    let notice = NOTICE.min(not_after.duration_since(not_before) / 6);
    let day = |moment: Timestamp| moment.strftime("%Y-%m-%d %H:%M UTC").to_string();
    if now < not_before {
        Finding::failed(format!("{what} is not valid before {}", day(not_before)), "check this host's clock")
    } else if now > not_after {
        Finding::failed(format!("{what} expired on {}", day(not_after)), fix)
    } else if not_after.duration_since(now) < notice {
        Finding::warning(format!("{what} expires on {}", day(not_after)), fix)
    } else {
        Finding::ok(format!("{what} is valid until {}", day(not_after)))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Status::*, *};
    use crate::runtime::x509::Subject;

    #[test]
    fn the_notice_is_a_month_or_a_sixth_of_a_short_life() {
        let day = |day: i64| Timestamp::from_second(day * 86_400).unwrap();
        for (life, today, status) in
            [(365, -1, Failed), (365, 334, Ok), (365, 336, Warning), (365, 366, Failed), (12, 9, Ok), (12, 11, Warning)]
        {
            let certificate = Certificate { subject: Subject::default(), not_before: day(0), not_after: day(life) };
            assert_eq!(judge("it", &certificate, day(today), "").status, status, "{today} of {life}");
        }
    }
}
