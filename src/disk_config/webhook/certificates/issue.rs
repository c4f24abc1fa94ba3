//! Issues and renews an authority, and a serving certificate under it.
//!
//! A new authority joins the bundle while the old one's certificate is still served, so no caller ever meets a
//! certificate that it does not trust yet.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context as _, Result};
use k8s_openapi::jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PKCS_RSA_SHA256, RsaKeySize,
};
use rustls::{
    RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier as _},
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject as _},
    sign::CertifiedKey,
};

use crate::runtime::{
    secret::{self, Data},
    tls,
    x509::Certificate,
};

/// The one that signs, and then the one before it.
pub const AUTHORITIES: &str = "ca.crt";
const AUTHORITY_KEY: &str = "ca.key";
pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";

/// The API server's clock may be behind ours.
const BACKDATING: Duration = Duration::from_hours(1);

pub type Hosts = BTreeSet<String>;

pub fn get<'a>(data: &'a Data, key: &str) -> &'a [u8] {
    data.get(key).map_or(&[], |value| &value.0)
}

/// Replaces what is missing, broken or near its end. An authority lasts ten times as long as a certificate.
pub fn renewed(mut data: Data, hosts: &Hosts, lifetime: Duration, now: SystemTime) -> Result<Data> {
    if check_authority(&data, now + lifetime * 2).is_err() {
        let (key, mut params) = (KeyPair::generate()?, CertificateParams::default());
        params.distinguished_name.push(DnType::CommonName, format!("deckhand disk-config {:x}", fastrand::u64(..)));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        (params.not_before, params.not_after) = ((now - BACKDATING).into(), (now + lifetime * 10).into());
        let previous = pem::parse(get(&data, AUTHORITIES)).map(|block| pem::encode(&block)).unwrap_or_default();
        let bundle = params.self_signed(&key)?.pem() + &previous;
        data.extend(secret::data([(AUTHORITIES, bundle), (AUTHORITY_KEY, key.serialize_pem())]));
    }
    if [now, now + lifetime / 3].into_iter().any(|moment| check_certificate(&data, hosts, moment).is_err()) {
        // RSA, so that a profile of `TLS_ECDHE_RSA_*` suites alone can be served.
        let key = KeyPair::generate_rsa_for(&PKCS_RSA_SHA256, RsaKeySize::_2048)?;
        let mut params = CertificateParams::new(Vec::from_iter(hosts.clone()))?;
        params.distinguished_name.push(DnType::CommonName, "deckhand disk-config");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        (params.not_before, params.not_after) = ((now - BACKDATING).into(), (now + lifetime).into());
        let certificate = params.signed_by(&key, &issuer(&data)?)?.pem();
        data.extend(secret::data([(CERTIFICATE, certificate), (KEY, key.serialize_pem())]));
    }
    Ok(data)
}

fn issuer(data: &Data) -> Result<Issuer<'static, KeyPair>> {
    let key = KeyPair::from_pem(str::from_utf8(get(data, AUTHORITY_KEY))?)?;
    Ok(Issuer::from_ca_cert_pem(str::from_utf8(get(data, AUTHORITIES))?, key)?)
}

fn check_authority(data: &Data, until: SystemTime) -> Result<()> {
    let pair = tls::key_pair(get(data, AUTHORITIES), get(data, AUTHORITY_KEY))?;
    let ends = Certificate::from_der(pair.end_entity_cert()?)?.not_after;
    anyhow::ensure!(ends > Timestamp::try_from(until)?, "it ends too soon");
    issuer(data).map(drop)
}

fn check_certificate(data: &Data, hosts: &Hosts, moment: SystemTime) -> Result<()> {
    let pair = tls::key_pair(get(data, CERTIFICATE), get(data, KEY))?;
    verify(&pair, get(data, AUTHORITIES), hosts, moment)
}

/// As a caller that trusts the bundle would.
pub fn verify(pair: &CertifiedKey, bundle: &[u8], hosts: &Hosts, moment: SystemTime) -> Result<()> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle).map_while(Result::ok));
    let verifier =
        WebPkiServerVerifier::builder_with_provider(Arc::new(roots), Arc::new(default_provider())).build()?;
    let moment = UnixTime::since_unix_epoch(moment.duration_since(SystemTime::UNIX_EPOCH)?);
    for host in hosts {
        let name = ServerName::try_from(host.as_str()).context("a webhook's host")?;
        verifier.verify_server_cert(pair.end_entity_cert()?, &pair.cert[1..], &name, &[], moment)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const YEAR: Duration = Duration::from_hours(8760);

    fn hosts(names: &[&str]) -> Hosts {
        names.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn over_two_authorities_no_certificate_comes_before_its_bundle() {
        let (hosts, start) = (hosts(&["hook.example.svc", "127.0.0.1"]), SystemTime::now());

        let mut data = renewed(Data::new(), &hosts, YEAR, start).unwrap();
        data = renewed(data, &hosts, YEAR, start + YEAR * 15 / 2).unwrap();
        let first_authority = data[AUTHORITY_KEY].clone();
        for month in 91..104 {
            let now = start + YEAR / 12 * month;
            let next = renewed(data.clone(), &hosts, YEAR, now).unwrap();
            let mut with_old_bundle = next.clone();
            with_old_bundle.insert(AUTHORITIES.into(), data[AUTHORITIES].clone());
            check_certificate(&with_old_bundle, &hosts, now).unwrap();
            check_certificate(&next, &hosts, now).unwrap();
            data = next;
        }
        assert!(data[AUTHORITY_KEY] != first_authority);
    }

    #[test]
    fn a_new_host_or_a_broken_key_renews_the_certificate_alone() {
        let now = SystemTime::now();
        let data = renewed(Data::new(), &hosts(&["a.svc"]), YEAR, now).unwrap();
        assert!(renewed(data.clone(), &hosts(&["a.svc"]), YEAR, now).unwrap() == data);
        let mut broken = data.clone();
        broken.extend(secret::data([(KEY, "garbage")]));
        for (before, hosts) in [(data, hosts(&["a.svc", "b.svc"])), (broken, hosts(&["a.svc"]))] {
            let after = renewed(before.clone(), &hosts, YEAR, now).unwrap();
            check_certificate(&after, &hosts, now).unwrap();
            assert_eq!(after[AUTHORITIES], before[AUTHORITIES]);
        }
    }
}
