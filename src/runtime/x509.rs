//! The parts of a certificate that Kubernetes gives a meaning.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result};
use k8s_openapi::jiff::Timestamp;
use rustls::pki_types::{CertificateDer, pem::PemObject as _};
use x509_parser::x509::AttributeTypeAndValue;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subject {
    /// The user.
    pub common_name: String,
    /// Its groups.
    pub organizations: BTreeSet<String>,
    pub units: BTreeSet<String>,
}

#[derive(Debug)]
pub struct Certificate {
    pub subject: Subject,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Certificate {
    pub fn from_der(der: &[u8]) -> Result<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).context("read a certificate")?;
        let (name, validity) = (certificate.subject(), certificate.validity());
        let text = |value: &AttributeTypeAndValue<'_>| value.as_str().unwrap_or_default().to_owned();
        Ok(Self {
            subject: Subject {
                common_name: name.iter_common_name().last().map(text).unwrap_or_default(),
                organizations: name.iter_organization().map(text).collect(),
                units: name.iter_organizational_unit().map(text).collect(),
            },
            // X.509's "no expiry" lies a day past the last moment that a `Timestamp` holds.
            not_before: Timestamp::from_second(validity.not_before.timestamp()).unwrap_or(Timestamp::MAX),
            not_after: Timestamp::from_second(validity.not_after.timestamp()).unwrap_or(Timestamp::MAX),
        })
    }

    /// The first certificate's subject, with the time in which the whole chain is valid.
    pub fn from_pem_chain(pem: &[u8]) -> Result<Self> {
        let mut chain = CertificateDer::pem_slice_iter(pem).map_while(Result::ok).map(|der| Self::from_der(&der));
        let leaf = chain.next().context("there is no PEM certificate")??;
        chain.try_fold(leaf, |leaf, signer| {
            let Self { not_before, not_after, .. } = signer?;
            Ok(Self { not_before: leaf.not_before.max(not_before), not_after: leaf.not_after.min(not_after), ..leaf })
        })
    }
}
