//! The kubeconfigs that the agent writes for itself and for add-ons.

use std::path::Path;

use anyhow::{Context as _, Result};
use kube::config::Kubeconfig;
use serde::Serialize;
use serde_json::{Value, json};

use super::{CERTIFICATE, KEY};
use crate::{
    ocm::arn::ClusterArn,
    runtime::{
        client::{current_cluster, without_excerpt},
        digest, files,
    },
};

/// The parts of a kubeconfig's current cluster that carry over from the bootstrap one, as they are written there.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Endpoint {
    #[serde(skip)]
    name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    certificate_authority: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    certificate_authority_data: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    proxy_url: String,
    pub server: String,
}

pub enum User<'a> {
    Certificate,
    Token,
    AwsRole { hub: &'a ClusterArn, role_suffix: &'a str },
}

impl Endpoint {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&files::read_text(path)?);
        read().with_context(|| format!("read kubeconfig {}", path.display()))
    }

    pub fn parse(kubeconfig: &str) -> Result<Self> {
        let kubeconfig = Kubeconfig::from_yaml(kubeconfig).map_err(|error| without_excerpt(&error))?;
        let (name, cluster) = current_cluster(&kubeconfig)?;
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        Ok(Self {
            name: name.into(),
            certificate_authority: text(&cluster.certificate_authority),
            certificate_authority_data: text(&cluster.certificate_authority_data).split_whitespace().collect(),
            proxy_url: text(&cluster.proxy_url),
            server: cluster.server.clone().context("the current cluster has no server")?,
        })
    }

    /// Names the hub in labels and in the names of AppliedManifestWorks.
    pub fn hash(&self) -> String {
        digest::sha256_hex(self.server.as_bytes())
    }

    /// Byte for byte what the Go agent writes: it asks for a new certificate if it finds anything else.
    pub fn kubeconfig(&self, user: &User<'_>) -> String {
        let mut kubeconfig = json!({
            "apiVersion": "v1",
            "clusters": [{ "cluster": self, "name": self.name }],
            "contexts": [{
                "context": { "cluster": self.name, "namespace": "configuration", "user": "default-auth" },
                "name": "default-context",
            }],
            "current-context": "default-context",
            "kind": "Config",
            "users": [{ "name": "default-auth", "user": user.entry() }],
        });
        kubeconfig.sort_all_objects();
        let text = serde_yaml::to_string(&kubeconfig).unwrap_or_default();
        if !reads_as_other_than_text(&self.name) {
            return text;
        }
        let (ours, quoted) = (serde_yaml::to_string(&self.name).unwrap_or_default(), format!("{:?}\n", self.name));
        ["\n  name", "\n    cluster"]
            .iter()
            .fold(text, |text, key| text.replace(&format!("{key}: {ours}"), &format!("{key}: {quoted}")))
    }
}

/// Go reads YAML 1.1, in which `no` is a boolean, and writes such strings in double quotes.
fn reads_as_other_than_text(word: &str) -> bool {
    let is_keyword = ["", "~", "null", "true", "false", "y", "n", "yes", "no", "on", "off"];
    is_keyword.contains(&word.to_lowercase().as_str())
        || word.parse::<f64>().is_ok() && word.contains(|c: char| c.is_ascii_digit())
}

/// Whether two kubeconfigs say the same, however the release of Go that wrote one laid it out.
pub fn is_equivalent(one: &[u8], other: &[u8]) -> bool {
    let meaning = |text: &[u8]| {
        let text = str::from_utf8(text).ok()?;
        Some((Endpoint::parse(text).ok()?, json!(Kubeconfig::from_yaml(text).ok()?.auth_infos)))
    };
    one == other || meaning(one).is_some_and(|one| Some(one) == meaning(other))
}

impl User<'_> {
    fn entry(&self) -> Value {
        match self {
            Self::Certificate => json!({ "client-certificate": CERTIFICATE, "client-key": KEY }),
            Self::Token => json!({ "tokenFile": "token" }),
            Self::AwsRole { hub: ClusterArn { region, account, name }, role_suffix } => json!({ "exec": {
                "apiVersion": "client.authentication.k8s.io/v1beta1",
                "args": [
                    "--region", region, "eks", "get-token", "--cluster-name", name, "--output", "json",
                    "--role", format!("arn:aws:iam::{account}:role/ocm-hub-{role_suffix}"),
                ],
                "command": "/awscli/dist/aws",
                "env": null,
                "provideClusterInfo": false,
            }}),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOOTSTRAP: &str = "
current-context: b
contexts: [{name: a, context: {cluster: other}}, {name: b, context: {cluster: hub, user: u}}]
clusters:
- {name: other, cluster: {server: 'https://other'}}
- name: hub
  cluster: {server: 'https://hub.example:6443', certificate-authority-data: Q0E=, tls-server-name: x}
";
    const AS_GO_WRITES_IT: &str = "apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: Q0E=
    server: https://hub.example:6443
  name: hub
contexts:
- context:
    cluster: hub
    namespace: configuration
    user: default-auth
  name: default-context
current-context: default-context
kind: Config
users:
- name: default-auth
  user:
    client-certificate: tls.crt
    client-key: tls.key
";

    #[test]
    fn the_layout_is_that_of_go_however_the_bootstrap_file_was_saved() {
        for bootstrap in [BOOTSTRAP.into(), format!("\u{feff}# hub{}", BOOTSTRAP.replace('\n', "\r\n"))] {
            assert_eq!(Endpoint::parse(&bootstrap).unwrap().kubeconfig(&User::Certificate), AS_GO_WRITES_IT);
        }
    }

    #[test]
    fn a_name_that_go_would_not_read_as_text_is_quoted_as_go_quotes_it() {
        for name in ["", "no", "123", "1.5"] {
            let renamed = |text: &str| {
                text.replace(" hub\n", &format!(" \"{name}\"\n")).replace(" hub,", &format!(" \"{name}\","))
            };
            let written = Endpoint::parse(&renamed(BOOTSTRAP)).unwrap().kubeconfig(&User::Certificate);
            assert_eq!(written, renamed(AS_GO_WRITES_IT));
        }
    }

    #[test]
    fn only_a_change_of_meaning_counts() {
        let same = |other: String| is_equivalent(AS_GO_WRITES_IT.as_bytes(), other.as_bytes());
        assert!(same(AS_GO_WRITES_IT.replace("users:", "preferences: {}\nusers:")));
        assert!(!same(AS_GO_WRITES_IT.replace("6443", "443")));
        assert!(!same(AS_GO_WRITES_IT.replace("client-key: tls.key", "tokenFile: token")));
        assert!(!same(String::new()));
    }
}
