//! The `--config` file, a `GenericOperatorConfig`.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context as _, Result};
use serde::Deserialize;
use serde_json::Value;
use tracing::warn;

use crate::runtime::{client::without_excerpt, files, patch};

type Unused = BTreeMap<String, Value>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigFile {
    pub serving_info: Option<ServingInfo>,
    pub leader_election: Option<LeaderElection>,
    pub authorization: Option<Authorization>,
    #[serde(flatten)]
    unused: Unused,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServingInfo {
    pub bind_address: Option<String>,
    pub cert_file: Option<String>,
    pub key_file: Option<String>,
    #[serde(rename = "minTLSVersion")]
    pub min_tls_version: Option<String>,
    pub cipher_suites: Option<Vec<String>>,
    #[serde(flatten)]
    unused: Unused,
}

/// As in Go, the flags alone decide whether there is an election, and its timing.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct LeaderElection {
    pub name: Option<String>,
    pub namespace: Option<String>,
    #[serde(flatten)]
    unused: Unused,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Authorization {
    pub disabled: Option<bool>,
    #[serde(flatten)]
    unused: Unused,
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&files::read_text(path)?);
        let file = read().with_context(|| format!("--config {}", path.display()))?;
        for setting in file.unused_settings() {
            warn!(setting, "a setting in --config has no effect");
        }
        Ok(file)
    }

    /// Go reads the first document alone.
    fn parse(text: &str) -> Result<Self> {
        let documents: Vec<Self> = serde_saphyr::from_multiple(text).map_err(|error| without_excerpt(&error))?;
        Ok(documents.into_iter().next().unwrap_or_default())
    }

    fn unused_settings(&self) -> impl Iterator<Item = String> {
        let sections = [
            ("", Some(&self.unused)),
            ("servingInfo.", self.serving_info.as_ref().map(|section| &section.unused)),
            ("leaderElection.", self.leader_election.as_ref().map(|section| &section.unused)),
            ("authorization.", self.authorization.as_ref().map(|section| &section.unused)),
        ];
        let paths = sections.into_iter().flat_map(|(prefix, unused)| {
            let set = unused.into_iter().flatten().filter(|(_, value)| !patch::is_zero(value));
            set.map(move |(key, _)| format!("{prefix}{key}"))
        });
        paths.filter(|path| !matches!(path.as_str(), "apiVersion" | "kind" | "metadata"))
    }
}
