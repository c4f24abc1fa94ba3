//! Registration's flags, and what they mean once checked.

use std::{
    collections::{BTreeMap, HashSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Result, bail, ensure};
use tracing::warn;

use super::{addon, credential::Standing, status::claims};
use crate::{
    ocm::{
        agent::{Settings, gates},
        arn::ClusterArn,
    },
    runtime::{
        flags::{self, given, not_built},
        server::{Endpoint, Health},
    },
};

const ANNOTATION_PREFIX: &str = "agent.open-cluster-management.io";

#[derive(clap::Args)]
#[command(next_help_heading = "Registration")]
#[command(args(["grpc-bootstrap-config", "grpc-config"].map(|name| not_built(name, "", "the gRPC transport"))))]
#[group(id = "registration")]
pub struct Flags {
    /// Kubeconfig with which the agent first asks to join
    #[arg(long, value_name = "FILE")]
    bootstrap_kubeconfig: Option<String>,
    /// The Secret that it is mounted from; a change there ends the process
    #[arg(long, value_name = "NAME", default_value = "bootstrap-hub-kubeconfig")]
    bootstrap_kubeconfig_secret: String,
    /// With gate `MultipleHubs`: one hub's bootstrap kubeconfig; repeat it, best hub first
    #[arg(long, value_name = "FILE")]
    bootstrap_kubeconfigs: Vec<PathBuf>,
    /// With gate `MultipleHubs`: leave a hub that has been out of reach this long
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    hub_connection_timeout_seconds: u32,
    /// The Secret in which the agent keeps its hub credential
    #[arg(long, value_name = "NAME", default_value = "hub-kubeconfig-secret")]
    hub_kubeconfig_secret: String,
    /// How the agent proves who it is: csr or awsirsa
    #[arg(long, value_name = "DRIVER", default_value = "csr")]
    registration_auth: String,
    /// Lifetime to ask for, at least 3600; 0 leaves it to the signer
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    client_cert_expiration_seconds: u32,
    /// With awsirsa: the hub's ARN
    #[arg(long, value_name = "ARN")]
    hub_cluster_arn: Option<String>,
    /// With awsirsa: this cluster's ARN
    #[arg(long, value_name = "ARN")]
    managed_cluster_arn: Option<String>,
    /// With awsirsa: what follows ocm-hub- in the name of the role to assume
    #[arg(long, value_name = "SUFFIX")]
    managed_cluster_role_suffix: Option<String>,
    /// Addresses at which the hub can reach this cluster's API server
    #[arg(long, value_name = "URLS", value_delimiter = ',')]
    spoke_external_server_urls: Vec<String>,
    /// Annotations for a new ManagedCluster; only keys under agent.open-cluster-management.io are used
    #[arg(long, value_name = "KEY=VALUE,...")]
    cluster_annotations: Vec<String>,
    /// Time between checks of this cluster's API server
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = flags::positive_duration)]
    cluster_healthcheck_period: Duration,
    /// Most claims to report, apart from reserved ones
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    max_custom_cluster_claims: usize,
    /// Claims whose names end so count as reserved
    #[arg(long, value_name = "SUFFIXES", value_delimiter = ',')]
    reserved_cluster_claim_suffixes: Vec<String>,
    /// How add-ons prove who they are to the hub: csr or token
    #[arg(long, value_name = "DRIVER", default_value = "csr")]
    addon_kubeclient_registration_auth: String,
    /// Lifetime of add-ons' tokens
    #[arg(long, value_name = "SECONDS", default_value_t = YEAR_SECONDS)]
    addon_token_expiration_seconds: u32,
}

const YEAR_SECONDS: u32 = 365 * 24 * 3600;

pub struct Options {
    pub hubs: Hubs,
    pub bootstrap_secret: String,
    pub hub_secret: String,
    pub driver: Driver,
    pub certificate_seconds: Option<u32>,
    pub external_urls: Vec<String>,
    pub annotations: BTreeMap<String, String>,
    pub healthcheck_period: Duration,
    pub claims: claims::Limits,
    pub addon_driver: addon::Driver,
    pub standing: Arc<Standing>,
}

/// Bootstrap kubeconfigs.
pub enum Hubs {
    One(PathBuf),
    Several { candidates: Vec<PathBuf>, timeout: Duration },
}

#[derive(Clone)]
pub enum Driver {
    Csr,
    AwsIrsa { hub: ClusterArn, role_suffix: String },
}

impl Flags {
    pub(in crate::ocm::agent) fn read(self, settings: &Settings) -> Result<Options> {
        let hubs = if settings.gates.is_on(gates::MULTIPLE_HUBS) {
            ensure!(
                self.bootstrap_kubeconfigs.len() >= 2,
                "gate MultipleHubs needs --bootstrap-kubeconfigs at least twice"
            );
            // A new agent gets ten seconds to be heard, as in Go.
            let timeout = Duration::from_secs(self.hub_connection_timeout_seconds.max(10).into());
            Hubs::Several { candidates: self.bootstrap_kubeconfigs, timeout }
        } else {
            if !self.bootstrap_kubeconfigs.is_empty() {
                warn!("--bootstrap-kubeconfigs has no effect without gate MultipleHubs");
            }
            Hubs::One(given(self.bootstrap_kubeconfig).context("--bootstrap-kubeconfig is required")?)
        };

        let mut annotations = BTreeMap::<String, String>::new();
        for list in &self.cluster_annotations {
            annotations.extend(flags::pairs(list).context("--cluster-annotations")?);
        }
        for (key, _) in annotations.extract_if(.., |key, _| !key.starts_with(ANNOTATION_PREFIX)) {
            warn!(key, "ignoring an annotation outside {ANNOTATION_PREFIX}");
        }
        let driver = match self.registration_auth.as_str() {
            "grpc" => bail!("--registration-auth=grpc is not supported: use csr or awsirsa"),
            "awsirsa" => {
                let hub: String = given(self.hub_cluster_arn).context("awsirsa needs --hub-cluster-arn")?;
                let role_suffix = self.managed_cluster_role_suffix.unwrap_or_default();
                let own_arn = self.managed_cluster_arn.unwrap_or_default();
                annotations.insert(format!("{ANNOTATION_PREFIX}/managed-cluster-arn"), own_arn);
                annotations.insert(format!("{ANNOTATION_PREFIX}/managed-cluster-iam-role-suffix"), role_suffix.clone());
                Driver::AwsIrsa { hub: hub.parse().context("--hub-cluster-arn")?, role_suffix }
            }
            "csr" | "" => Driver::Csr,
            unknown => {
                warn!(driver = unknown, "--registration-auth is unknown; using csr, as the Go agent does");
                Driver::Csr
            }
        };

        let certificate_seconds = Some(self.client_cert_expiration_seconds).filter(|seconds| *seconds != 0);
        ensure!(
            certificate_seconds.is_none_or(|s| s >= 3600),
            "--client-cert-expiration-seconds must be 0 or at least 3600"
        );
        let addon_driver = match (self.addon_kubeclient_registration_auth.as_str(), self.addon_token_expiration_seconds)
        {
            ("csr" | "", _) => addon::Driver::Csr,
            ("token", 0) => addon::Driver::Token { seconds: YEAR_SECONDS },
            ("token", 1..600) => bail!("--addon-token-expiration-seconds must be at least 600"),
            ("token", seconds) => addon::Driver::Token { seconds },
            (other, _) => bail!("--addon-kubeclient-registration-auth={other} is unknown: use csr or token"),
        };

        let external_urls = distinct(self.spoke_external_server_urls);
        for url in &external_urls {
            let is_https = url.parse::<http::Uri>().is_ok_and(|url| url.scheme_str() == Some("https"));
            ensure!(is_https, "--spoke-external-server-urls: {url:?} is not an https URL");
        }
        Ok(Options {
            hubs,
            bootstrap_secret: self.bootstrap_kubeconfig_secret,
            hub_secret: self.hub_kubeconfig_secret,
            driver,
            certificate_seconds,
            external_urls,
            annotations,
            healthcheck_period: self.cluster_healthcheck_period,
            claims: claims::Limits {
                max_custom: self.max_custom_cluster_claims,
                reserved_suffixes: distinct(self.reserved_cluster_claim_suffixes),
            },
            addon_driver,
            standing: Arc::default(),
        })
    }
}

/// Leaves out empty items and repeats.
fn distinct(mut items: Vec<String>) -> Vec<String> {
    let mut seen = HashSet::new();
    items.retain(|item| !item.is_empty() && seen.insert(item.clone()));
    items
}

impl Options {
    pub fn health(&self) -> Health {
        let (health, standing) = (Health::default(), self.standing.clone());
        health.add(Endpoint::Health, "hub-kube-config", move || standing.verdict());
        health
    }
}
