//! A certificate signing request, and the key behind it.
//!
//! The DER is written here because a Kubernetes subject repeats `O`, once for each group, and rcgen cannot.

use anyhow::Result;
use aws_lc_rs::{
    encoding::{AsDer, EcPrivateKeyRfc5915Der},
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair as _},
};
use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use pem::{EncodeConfig, LineEnding, Pem};
use serde_json::{Value, json};
use yasna::{DERWriter, Tag, models::ObjectIdentifier};

use crate::runtime::x509::Subject;

pub const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client";
pub const CLUSTER_LABEL: &str = "open-cluster-management.io/cluster-name";
pub const ADDON_LABEL: &str = "open-cluster-management.io/addon-name";

const COMMON_NAME: &[u64] = &[2, 5, 4, 3];
const ORGANIZATION: &[u64] = &[2, 5, 4, 10];
const ORGANIZATIONAL_UNIT: &[u64] = &[2, 5, 4, 11];
const EXTENSION_REQUEST: &[u64] = &[1, 2, 840, 113_549, 1, 9, 14];
const SUBJECT_ALT_NAME: &[u64] = &[2, 5, 29, 17];
const ECDSA_WITH_SHA256: &[u64] = &[1, 2, 840, 10045, 4, 3, 2];

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub cluster: String,
    pub addon: Option<String>,
    pub signer: String,
    pub subject: Subject,
}

/// A CSR object that has not been sent yet, or has.
#[derive(Clone)]
pub struct Draft {
    pub name: String,
    pub object: Value,
    pub key_pem: String,
}

impl Request {
    pub fn draft(&self, expiration_seconds: Option<u32>) -> Result<Draft> {
        let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING)?;
        let mut labels = json!({ CLUSTER_LABEL: self.cluster });
        let mut prefix = format!("{}-", self.cluster);
        if let Some(addon) = &self.addon {
            labels[ADDON_LABEL] = json!(addon);
            prefix = format!("addon-{prefix}{addon}-");
        }
        // We pick the name that the server would have generated, so that a create can be repeated if its reply is lost.
        let suffix: String = std::iter::repeat_with(|| fastrand::digit(36)).take(5).collect();
        let name = format!("{prefix}{suffix}");
        let object = json!({
            "metadata": { "name": name, "generateName": prefix, "labels": labels },
            "spec": {
                "request": BASE64.encode(to_pem("CERTIFICATE REQUEST", &self.signed_by(&key)?)),
                "signerName": self.signer,
                "usages": ["digital signature", "key encipherment", "client auth"],
                "expirationSeconds": expiration_seconds,
            },
        });
        let sec1: EcPrivateKeyRfc5915Der = key.private_key().as_der()?;
        Ok(Draft { name, object, key_pem: to_pem("EC PRIVATE KEY", sec1.as_ref()) })
    }

    /// RFC 2986.
    fn signed_by(&self, key: &EcdsaKeyPair) -> Result<Vec<u8>> {
        let public_key = key.public_key().as_der()?;
        let info = yasna::construct_der(|der| {
            der.write_sequence(|info| {
                info.next().write_u8(0);
                write_subject(info.next(), &self.subject);
                info.next().write_der(public_key.as_ref());
                info.next().write_tagged_implicit(Tag::context(0), |der| {
                    der.write_set_of(|attributes| {
                        if let Some(addon) = &self.addon {
                            write_dns_name(attributes.next(), &format!("{addon}.addon.open-cluster-management.io"));
                        }
                    });
                });
            });
        });
        let signature = key.sign(&SystemRandom::new(), &info)?;
        Ok(yasna::construct_der(|der| {
            der.write_sequence(|request| {
                request.next().write_der(&info);
                write_typed(request.next(), ECDSA_WITH_SHA256, |_| {});
                request.next().write_bitvec_bytes(signature.as_ref(), signature.as_ref().len() * 8);
            });
        }))
    }
}

fn write_subject(der: DERWriter<'_>, Subject { common_name, organizations, units }: &Subject) {
    let organizations = organizations.iter().map(|value| (ORGANIZATION, value));
    let units = units.iter().map(|value| (ORGANIZATIONAL_UNIT, value));
    der.write_sequence(|name| {
        for (kind, value) in organizations.chain(units).chain([(COMMON_NAME, common_name)]) {
            name.next().write_set(|part| write_typed(part.next(), kind, |rest| rest.next().write_utf8_string(value)));
        }
    });
}

fn write_dns_name(der: DERWriter<'_>, name: &str) {
    let names = yasna::construct_der(|der| {
        der.write_sequence(|names| {
            names.next().write_tagged_implicit(Tag::context(2), |der| der.write_bytes(name.as_bytes()));
        });
    });
    write_typed(der, EXTENSION_REQUEST, |attribute| {
        attribute.next().write_set(|values| {
            values.next().write_sequence(|extensions| {
                write_typed(extensions.next(), SUBJECT_ALT_NAME, |extension| extension.next().write_bytes(&names));
            });
        });
    });
}

/// A sequence that opens with an object identifier.
fn write_typed(der: DERWriter<'_>, kind: &[u64], rest: impl FnOnce(&mut yasna::DERWriterSeq<'_>)) {
    der.write_sequence(|sequence| {
        sequence.next().write_oid(&ObjectIdentifier::from_slice(kind));
        rest(sequence);
    });
}

fn to_pem(label: &str, der: &[u8]) -> String {
    pem::encode_config(&Pem::new(label, der), EncodeConfig::new().set_line_ending(LineEnding::LF))
}
