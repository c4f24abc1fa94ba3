//! A hosted Klusterlet's managed cluster: the operator's way there, and the narrower credentials for its agents.

use std::time::Duration;

use anyhow::{Context as _, Result};
use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::config::Kubeconfig;
use serde_json::{Value, json};

use super::{
    layout::{MANAGED_SECRET, Part},
    live::Cluster,
    object::{ACCOUNT, Id, SECRET, Wanted},
    pass::Pass,
    status,
};
use crate::runtime::{
    client::{Client, DEFAULT_USER_AGENT, current_cluster, rehearsal, without_excerpt},
    files,
    secret::{self, Data, Secret},
};

/// A kubeconfig may start to work with no change to its Secret: it can name files, or a plugin.
pub const REDIAL_AFTER: Duration = Duration::from_secs(10);
const TOKEN_LIFETIME: SignedDuration = SignedDuration::from_hours(8640);
const RENEW_WITHIN: SignedDuration = SignedDuration::from_hours(8640 / 5);

pub struct External {
    client: Client,
    /// The `cluster` entry of the agents' kubeconfigs.
    entry: Value,
}

/// Sets `ReadyToApply`, and gives `None` if that is False. Nothing is dialled yet.
pub async fn connect(pass: &mut Pass<'_>) -> Result<Option<External>> {
    let id = pass.layout.secret(MANAGED_SECRET);
    let found = pass.own.get(&id).await?;
    let created = found.as_ref().and_then(|secret| secret["metadata"]["creationTimestamp"].as_str()).map(str::to_owned);
    let is_there = found.is_some();
    let open = async {
        let secret = Secret::parse(found.context("create it, with the managed cluster's kubeconfig")?)?;
        let connection = secret.connect().await?;
        let client = connection.client(DEFAULT_USER_AGENT, Some(pass.operator.process.rate));
        anyhow::Ok(External { client, entry: entry(secret.get("kubeconfig"), connection.authorities())? })
    };
    let external = open.await.with_context(|| id.to_string());
    if is_there && external.is_err() && rehearsal::is_on() {
        // A plan runs no plugin and has none of the pod's files, so a kubeconfig that fails here may work there.
        return external.map(Some);
    }
    status::note_readiness(pass, external.as_ref().map(|_| created.unwrap_or_default()));
    Ok(external.ok())
}

fn entry(kubeconfig: &[u8], authorities: Option<Vec<u8>>) -> Result<Value> {
    let text = files::decode(kubeconfig)?;
    let kubeconfig = Kubeconfig::from_yaml(&text).map_err(|error| without_excerpt(&error))?;
    let (_, cluster) = current_cluster(&kubeconfig)?;
    let mut entry = match authorities {
        Some(pem) => json!({ "certificate-authority-data": BASE64.encode(pem) }),
        None => json!({ "insecure-skip-tls-verify": true }),
    };
    entry["server"] = json!(cluster.server);
    if let Some(name) = cluster.tls_server_name.as_ref().filter(|name| !name.is_empty()) {
        entry["tls-server-name"] = json!(name);
    }
    Ok(entry)
}

impl External {
    pub fn cluster<'a>(&self) -> Cluster<'a> {
        Cluster::remote(self.client.clone())
    }

    /// The Secret through which `part` reaches the managed cluster, unless the one that it has is still good.
    pub async fn credential(&self, pass: &Pass<'_>, part: Part) -> Result<Option<Wanted>> {
        let (id, layout) = (pass.layout.secret(part.managed_secret()), pass.layout);
        let account_id = ACCOUNT.named(&layout.namespace, layout.account(part));
        let account = self.cluster().get(&account_id).await?.with_context(|| format!("{account_id} is missing"))?;
        let mut data = secret::data([
            ("serviceaccount_namespace", &*account_id.namespace),
            ("serviceaccount_name", &account_id.name),
            ("serviceaccount_uid", account["metadata"]["uid"].as_str().unwrap_or_default()),
        ]);
        if let Some(live) = pass.own.get(&id).await?.map(Secret::parse).transpose()?
            && data.iter().all(|(key, value)| live.get(key) == value.0)
            && self.is_its_server(live.get("kubeconfig"))
            && !live.get("token").is_empty()
            // A server that caps tokens' lifetimes issues only old ones.
            && (!is_ageing(&live) || pass.writer.has_just_written(&id, &live.metadata.resource_version))
        {
            return Ok(None);
        }
        data.extend(self.token(&account_id, &account).await.with_context(|| format!("get a token for {account_id}"))?);
        data.extend(secret::data([("kubeconfig", self.kubeconfig()?)]));
        Ok(Some(id.wanted(&layout.labels, json!({ "type": "Opaque", "data": data }))))
    }

    fn is_its_server(&self, kubeconfig: &[u8]) -> bool {
        serde_yaml::from_slice::<Value>(kubeconfig).is_ok_and(|config| config["clusters"][0]["cluster"] == self.entry)
    }

    /// Laid out as the Go operator does it: an agent restarts when this file's bytes change.
    fn kubeconfig(&self) -> Result<String> {
        let mut kubeconfig = json!({
            "apiVersion": "v1",
            "clusters": [{ "cluster": self.entry, "name": "cluster" }],
            "contexts": [{ "context": { "cluster": "cluster", "user": "user" }, "name": "context" }],
            "current-context": "context",
            "kind": "Config",
            "users": [{ "name": "user", "user": { "tokenFile": "/spoke/config/token" } }],
        });
        kubeconfig.sort_all_objects();
        Ok(serde_yaml::to_string(&kubeconfig)?)
    }

    async fn token(&self, id: &Id, account: &Value) -> Result<Data> {
        for name in account["secrets"].as_array().into_iter().flatten().filter_map(|listed| listed["name"].as_str()) {
            let listed = self.cluster().get(&SECRET.named(&id.namespace, name)).await?;
            let listed = listed.filter(|secret| secret["type"] == "kubernetes.io/service-account-token");
            if let Some(token) = listed.map(Secret::parse).transpose()?.and_then(|mut old| old.data.remove("token")) {
                return Ok(secret::data([("token", token.0)]));
            }
        }
        let issued = self.client.token(&id.namespace, &id.name, TOKEN_LIFETIME.as_secs().unsigned_abs()).await?;
        Ok(secret::data([("token", issued.token), ("expiration", issued.expiration_timestamp)]))
    }
}

fn is_ageing(credential: &Secret) -> bool {
    let Some(expiration) = credential.data.get("expiration") else { return false };
    let expiration = str::from_utf8(&expiration.0).ok().and_then(|text| text.parse::<Timestamp>().ok());
    expiration.is_none_or(|at| at.duration_since(Timestamp::now()) < RENEW_WITHIN)
}
