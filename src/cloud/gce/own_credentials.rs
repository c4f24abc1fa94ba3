//! An operator's own Google credentials, for the commands that run on their machine.

use std::{env, path::Path};

use anyhow::{Result, ensure};
use reqwest::Url;

use super::api::{Config, TokenSource, default_file};
use crate::runtime::pod;

/// Outside a pod there is seldom a metadata server to get a token from.
pub fn prefer(config: &mut Config) {
    if default_file().is_some() && !is_in_a_pod() {
        (config.token_source, config.is_operators) = (TokenSource::ApplicationDefault, true);
    }
}

/// Keeps a gce.conf that came out of a workload from having them sent to a host of its choice.
pub fn guard(config: &Config, read_from: Option<&Path>) -> Result<()> {
    let is_copied = |path: &Path| pod::copy().is_some_and(|root| path.starts_with(root));
    // On an instance, its token is the operator's too. A pod's is meant for the role.
    let (are_used, token_url) = match &config.token_source {
        TokenSource::ApplicationDefault => (!default_file().is_some_and(|key| is_copied(&key)), None),
        TokenSource::Metadata => (!is_in_a_pod(), None),
        TokenSource::Url(url) => (!is_in_a_pod(), Some(url)),
    };
    ensure!(
        !(are_used && read_from.is_some_and(is_copied)) || config.api_endpoint.iter().chain(token_url).all(is_trusted),
        "the workload's gce.conf would send your own token to an api-endpoint or token-url that is not Google's: \
         if that is meant, pass a copy of it as --cloud-config"
    );
    Ok(())
}

fn is_in_a_pod() -> bool {
    env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

fn is_trusted(endpoint: &Url) -> bool {
    endpoint.host_str().is_some_and(|host| {
        (endpoint.scheme() == "https" && host.ends_with(".googleapis.com"))
            || matches!(host, "localhost" | "127.0.0.1" | "[::1]")
    })
}
