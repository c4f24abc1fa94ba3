//! Reaches an API server, and checks the certificates and the clock that the connection rests on.

use std::{cell::OnceCell, sync::Arc};

use anyhow::Context as _;
use k8s_openapi::api::{authentication::v1::SelfSubjectReview, authorization::v1::SelfSubjectAccessReview};
use serde_json::{Value, json};

use super::{Basis, Doctor, Finding, OrFix as _, Outcome, certificates, clock};
use crate::runtime::client::{Client, Connection, DEFAULT_USER_AGENT, Path, Resource, RunsProgram, Source};

pub struct Cluster {
    pub client: Client,
    /// The user that the role is here, if that is not the one that `client` logs in as.
    pub account: Option<String>,
}

impl Doctor {
    /// The cluster that the role runs in.
    pub async fn reach_own(&self, source: Source) -> Basis<Cluster> {
        let Basis(cluster) = self.reach("api", source).await;
        Basis(cluster.map(|cluster| Cluster { account: self.workload_account.clone(), ..cluster }))
    }

    /// Makes the checks `NAME`, `NAME-certificates` and `NAME-clock`.
    pub async fn reach(&self, name: &str, source: Source) -> Basis<Cluster> {
        let opened = OnceCell::new();
        let reaching = async {
            let connection = match Connection::open(source).await {
                Err(error) if error.is::<RunsProgram>() => return Err(Finding::skipped(format!("{error:#}"))),
                other => other.or_fix("correct the kubeconfig, or name another")?,
            };
            greet(opened.get_or_init(|| connection)).await
        };
        let cluster = self.obtain(name, reaching).await;
        // An expired certificate is a likely reason for a refusal.
        let certificates = match opened.get() {
            Some(connection) => Ok(certificates_of(connection)),
            None => cluster.get().map(|_| Finding::skipped("there is no connection")),
        };
        self.note(&format!("{name}-certificates"), certificates);
        let clock = async { clock::compare(async { Ok(cluster.get()?.client.headers().await?) }).await };
        self.check(&format!("{name}-clock"), clock).await;
        cluster
    }
}

async fn greet(connection: &Arc<Connection>) -> Outcome<(Cluster, Finding)> {
    let (client, server) = (connection.client(DEFAULT_USER_AGENT, None), connection.server());
    let version = client.get(&Path::root("version")).await.and_then(|reply| reply.parse::<Value>());
    let fix = match &version {
        Err(error) if error.is_unauthorized() => "renew the token or the certificate: the server does not accept it",
        _ => "check the kubeconfig's server and certificate authority, the network on the way, and this host's clock",
    };
    let version = version.with_context(|| server.to_string()).or_fix(fix)?;
    let version = version["gitVersion"].as_str().with_context(|| format!("{server} is no API server")).or_fix(fix)?;

    // Servers before 1.28 cannot say.
    let review = client.create(&Resource::of::<SelfSubjectReview>().collection(""), &json!({})).await;
    if review.is_err() && is_anonymous(&client).await {
        return Err(Finding::failed(
            format!("{server} sees no credential"),
            "put a token or a certificate in the kubeconfig",
        ));
    }
    let review = review.and_then(|reply| reply.parse::<Value>()).unwrap_or_default();
    let user = review["status"]["userInfo"]["username"].as_str().map(|user| format!(", as {user}"));
    let finding = Finding::ok(format!("Kubernetes {version} at {server}{}", user.unwrap_or_default()));
    Ok((Cluster { client, account: None }, finding))
}

/// Everybody who is logged in may ask about their own rights.
async fn is_anonymous(client: &Client) -> bool {
    let review = json!({ "spec": { "nonResourceAttributes": { "verb": "get", "path": "/version" } } });
    let reply = client.create(&Resource::of::<SelfSubjectAccessReview>().collection(""), &review).await;
    reply.is_err_and(|error| error.is_forbidden())
}

fn certificates_of(connection: &Connection) -> Finding {
    let client = connection.client_certificate();
    let client = client.map(|pem| certificates::chain("the client certificate", &pem, "get a new client certificate"));
    let renew = "put the cluster's current certificate authority in the kubeconfig";
    let authorities =
        connection.authorities().map(|pem| certificates::bundle("the certificate authority", &pem, renew));
    Finding::gravest(client.into_iter().chain(authorities))
        .unwrap_or_else(|| Finding::ok("the kubeconfig holds no certificate"))
}
