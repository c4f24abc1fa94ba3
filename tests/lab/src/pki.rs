//! A certificate authority per control plane.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, PublicKeyData, SigningKey,
};
use x509_parser::prelude::{FromDer, X509Certificate, X509CertificationRequest};
use yasna::models::ObjectIdentifier;

const COMMON_NAME: &[u64] = &[2, 5, 4, 3];
const ORGANIZATION: &[u64] = &[2, 5, 4, 10];

/// A certificate and its private key, in PEM.
#[derive(Clone)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

/// A certificate's subject, as Kubernetes reads it: the common name is the user, the organizations are its groups.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    pub user: String,
    pub groups: Vec<String>,
}

impl Subject {
    pub fn new(user: &str, groups: &[&str]) -> Self {
        Self { user: user.to_owned(), groups: groups.iter().map(ToString::to_string).collect() }
    }

    /// The subject of a PEM certificate signing request, once its signature has been checked.
    pub fn of_request(request: &[u8]) -> Result<Self> {
        let block = pem::parse(request)?;
        anyhow::ensure!(block.tag() == "CERTIFICATE REQUEST", "the PEM block is a {}", block.tag());
        let (_, request) = X509CertificationRequest::from_der(block.contents())?;
        request.verify_signature()?;
        let name = &request.certification_request_info.subject;
        Ok(Self {
            user: name.iter_common_name().next().context("the subject has no common name")?.as_str()?.to_owned(),
            groups: name.iter_organization().map(|o| o.as_str().map(str::to_owned)).collect::<Result<_, _>>()?,
        })
    }

    fn to_der(&self) -> Vec<u8> {
        let attributes = self.groups.iter().map(|group| (ORGANIZATION, group)).chain([(COMMON_NAME, &self.user)]);
        yasna::construct_der(|name| {
            name.write_sequence(|name| {
                for (oid, value) in attributes {
                    name.next().write_set(|set| {
                        set.next().write_sequence(|attribute| {
                            attribute.next().write_oid(&ObjectIdentifier::from_slice(oid));
                            attribute.next().write_utf8_string(value);
                        });
                    });
                }
            });
        })
    }
}

/// When the first certificate of a PEM chain is valid.
pub fn validity_of(certificate: &[u8]) -> Result<Range<SystemTime>> {
    let block = pem::parse(certificate)?;
    let (_, certificate) = X509Certificate::from_der(block.contents())?;
    let validity = certificate.validity();
    Ok(validity.not_before.to_datetime().into()..validity.not_after.to_datetime().into())
}

/// A serving certificate for loopback, and the PEM certificate of a new authority that signed it.
pub fn server_identity() -> Result<(Identity, String)> {
    let authority = Authority::new()?;
    Ok((authority.issue_server()?, authority.identity().certificate))
}

/// Longer than any lab lives.
pub fn long_validity() -> Range<SystemTime> {
    let now = SystemTime::now();
    now - Duration::from_hours(1)..now + Duration::from_hours(365 * 24)
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// Loopback, the addresses that the real-node test gives its clusters inside its own network namespace, and the
/// Service of the disk-config webhooks.
const SERVER_NAMES: [&str; 6] =
    ["127.0.0.1", "localhost", "10.96.0.1", "10.96.0.2", "10.96.0.3", "discoblocks-webhook-service.kube-system.svc"];

impl Authority {
    pub fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "lab-ca");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        Ok(Self(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?))
    }

    pub fn identity(&self) -> Identity {
        Identity { certificate: self.0.pem(), key: self.0.key().serialize_pem() }
    }

    pub fn issue_server(&self) -> Result<Identity> {
        self.issue_server_for(&SERVER_NAMES)
    }

    pub fn issue_server_for(&self, names: &[&str]) -> Result<Identity> {
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>())?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        Ok(Identity { certificate: params.signed_by(&key, &self.0)?.pem(), key: key.serialize_pem() })
    }

    pub fn issue_client(&self, subject: &Subject, validity: Range<SystemTime>) -> Result<Identity> {
        let key = KeyPair::generate()?;
        let certificate = self.sign_client(&subject.to_der(), &key.subject_public_key_info(), validity)?;
        Ok(Identity { certificate, key: key.serialize_pem() })
    }

    /// A client certificate with exactly the subject and key of a PEM signing request.
    pub fn sign_request(&self, request: &[u8], validity: Range<SystemTime>) -> Result<String> {
        let block = pem::parse(request)?;
        let (_, request) = X509CertificationRequest::from_der(block.contents())?;
        let info = request.certification_request_info;
        self.sign_client(info.subject.as_raw(), info.subject_pki.raw, validity)
    }

    /// rcgen keeps one value per attribute type, and a user in two groups needs two organizations. So rcgen makes a
    /// template, whose subject and key are replaced before it is signed again.
    fn sign_client(&self, subject: &[u8], public_key: &[u8], validity: Range<SystemTime>) -> Result<String> {
        // Positions in a TBSCertificate (RFC 5280, section 4.1).
        const SIGNATURE_ALGORITHM: usize = 2;
        const SUBJECT: usize = 5;
        const PUBLIC_KEY: usize = 6;
        static SERIAL: AtomicU64 = AtomicU64::new(1);

        let mut params = CertificateParams::default();
        params.serial_number = Some(SERIAL.fetch_add(1, Ordering::Relaxed).into());
        params.not_before = validity.start.into();
        params.not_after = validity.end.into();
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        let template = params.signed_by(self.0.key(), &self.0)?;

        let mut fields = split_sequence(&split_sequence(template.der())?[0])?;
        fields[SUBJECT] = subject.to_vec();
        fields[PUBLIC_KEY] = public_key.to_vec();
        let body = join_sequence(&fields);
        let signature = self.0.key().sign(&body)?;
        let signature = yasna::construct_der(|der| der.write_bitvec_bytes(&signature, signature.len() * 8));
        let certificate = join_sequence(&[body, fields.swap_remove(SIGNATURE_ALGORITHM), signature]);
        let unix_lines = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        Ok(pem::encode_config(&pem::Pem::new("CERTIFICATE", certificate), unix_lines))
    }
}

fn split_sequence(der: &[u8]) -> Result<Vec<Vec<u8>>> {
    #[expect(clippy::redundant_closure_for_method_calls, reason = "the method is not general over both lifetimes")]
    yasna::parse_der(der, |sequence| sequence.collect_sequence_of(|field| field.read_der()))
        .map_err(|error| anyhow::anyhow!("read a DER sequence: {error}"))
}

fn join_sequence(fields: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|der| der.write_sequence(|der| fields.iter().for_each(|field| der.next().write_der(field))))
}
