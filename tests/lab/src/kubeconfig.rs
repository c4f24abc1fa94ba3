//! Kubeconfig files.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::Identity;

#[derive(Clone)]
pub enum Credential {
    Token(String),
    Certificate(Identity),
}

/// One server and one way to log in to it.
#[derive(Clone)]
pub struct Kubeconfig {
    /// The name of the cluster entry.
    pub name: String,
    pub server: String,
    /// The server's CA certificate, in PEM.
    pub authority: String,
    pub credential: Credential,
}

impl Kubeconfig {
    pub fn to_yaml(&self) -> String {
        let user = match &self.credential {
            Credential::Token(token) => json!({"token": token}),
            Credential::Certificate(Identity { certificate, key }) => json!({
                "client-certificate-data": BASE64_STANDARD.encode(certificate),
                "client-key-data": BASE64_STANDARD.encode(key),
            }),
        };
        let authority = BASE64_STANDARD.encode(&self.authority);
        let cluster = json!({"server": self.server, "certificate-authority-data": authority});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": self.name, "cluster": cluster}],
            "users": [{"name": "user", "user": user}],
            "contexts": [{"name": self.name, "context": {"cluster": self.name, "user": "user"}}],
            "current-context": self.name,
        });
        // JSON is YAML.
        format!("{config:#}\n")
    }
}
