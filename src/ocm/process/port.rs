//! The HTTPS port, set up from `--config`, else the TLS flags, else the `ocm-tls-profile` ConfigMap.

use std::{convert::Infallible, fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use serde::Deserialize;
use tokio::{sync::Notify, task::JoinSet};
use tracing::{info, warn};

use crate::{
    ocm::tls_profile::{self, CONFIG_MAPS, ProfileMap},
    runtime::{
        cache::Cache,
        client::{Client, without_excerpt},
        flags::given,
        server::{self, Access, Health, Listener},
        tls::{self, CertificateFiles, Profile, ServerTls},
        watch::Watch,
    },
};

const MOUNTED_CERTIFICATE: &str = "/var/run/secrets/serving-cert/tls.crt";
const MOUNTED_KEY: &str = "/var/run/secrets/serving-cert/tls.key";

#[derive(clap::Args)]
#[command(next_help_heading = "Health and metrics port")]
#[group(id = "port")]
pub struct Flags {
    /// Address of the HTTPS port [default: 0.0.0.0:8443]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Lowest TLS version to serve: `VersionTLS12` or `VersionTLS13`
    #[arg(long, value_name = "VERSION")]
    tls_min_version: Option<String>,
    /// Cipher suites for TLS 1.2, by IANA name, joined by commas
    #[arg(long, value_name = "NAMES")]
    tls_cipher_suites: Option<String>,
    /// A file whose servingInfo sets the address, certificate and TLS profile; a change ends the process
    #[arg(long, value_name = "FILE")]
    config: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ConfigFile {
    serving_info: Option<ServingInfo>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServingInfo {
    bind_address: Option<String>,
    cert_file: Option<String>,
    key_file: Option<String>,
    #[serde(rename = "minTLSVersion")]
    min_tls_version: Option<String>,
    cipher_suites: Option<Vec<String>>,
}

pub struct Port {
    address: String,
    /// `None` follows the ConfigMap.
    profile: Option<Profile>,
    certificate: Option<CertificateFiles>,
}

impl Flags {
    pub fn config_file(&self) -> Option<PathBuf> {
        given(self.config.clone())
    }

    pub fn read(self) -> Result<Port> {
        let Self { listen, tls_min_version, tls_cipher_suites, config } = self;
        let mut port = if let Some(path) = given::<String>(config) {
            read_config(&path).with_context(|| format!("--config {path}"))?
        } else {
            let (version, suites) = (tls_min_version.unwrap_or_default(), tls_cipher_suites.unwrap_or_default());
            let suites: Vec<_> = tls_profile::split_suites(&suites).collect();
            let profile = (!version.is_empty() || !suites.is_empty()).then(|| Profile::new(&version, &suites));
            let profile = profile.transpose().context("--tls-min-version and --tls-cipher-suites")?;
            Port { address: String::new(), profile, certificate: None }
        };
        port.address = given(listen).or(given(Some(port.address))).unwrap_or_else(|| "0.0.0.0:8443".into());
        Ok(port)
    }
}

fn read_config(path: &str) -> Result<Port> {
    let file: Option<ConfigFile> =
        serde_saphyr::from_str(&fs::read_to_string(path)?).map_err(|error| without_excerpt(&error))?;
    let ServingInfo { bind_address, cert_file, key_file, min_tls_version, cipher_suites } =
        file.and_then(|file| file.serving_info).unwrap_or_default();
    let suites: Vec<_> = cipher_suites.iter().flatten().map(String::as_str).collect();
    let certificate = match (given(cert_file), given(key_file)) {
        (Some(certificate), Some(key)) => Some(CertificateFiles::new(certificate, key)),
        (None, None) => None,
        _ => anyhow::bail!("servingInfo.certFile and servingInfo.keyFile must be given together"),
    };
    let profile = Profile::new(&min_tls_version.unwrap_or_default(), &suites).context("servingInfo")?;
    Ok(Port { address: bind_address.unwrap_or_default(), profile: Some(profile), certificate })
}

impl Port {
    /// Returns once the port is open. It opens only when its profile is known.
    pub async fn serve(
        self,
        client: &Client,
        namespace: &str,
        health: &Health,
        tasks: &mut JoinSet<Infallible>,
    ) -> Result<()> {
        let Self { address, profile, certificate } = self;
        let is_required = certificate.is_some();
        let files =
            certificate.unwrap_or_else(|| CertificateFiles::new(MOUNTED_CERTIFICATE.into(), MOUNTED_KEY.into()));
        let pair = if is_required || files.exist() { files.load() } else { tls::self_signed() }?;
        let tls = Arc::new(ServerTls::new(profile.clone().unwrap_or_default(), pair));
        if profile.is_none() {
            follow_config_map(client, namespace, tls.clone(), tasks).await?;
        }
        let rotated = tls.clone();
        tasks.spawn(files.follow(move |pair| rotated.set_certificate(pair)));
        let routes = server::routes(health.clone(), Some(Access::new(client.clone())));
        tasks.spawn(Listener::bind(&address).await?.serve(routes, Some(tls)));
        Ok(())
    }
}

async fn follow_config_map(
    client: &Client,
    namespace: &str,
    tls: Arc<ServerTls>,
    tasks: &mut JoinSet<Infallible>,
) -> Result<()> {
    let (cache, changed) = (Arc::new(Cache::<ProfileMap>::default()), Arc::new(Notify::new()));
    let watch =
        Watch::new(client, CONFIG_MAPS.named(namespace, tls_profile::NAME)).retry_within(Duration::from_mins(1));
    let notify = changed.clone();
    tasks.spawn(cache.clone().follow(watch, move |_| notify.notify_one()));
    // A refusal means that this account is not meant to have a profile. Any other failure leaves it unknown.
    while cache.first_answer().await.is_err_and(|error| !error.is_forbidden()) {
        let _ = tokio::time::timeout(Duration::from_secs(1), cache.listed()).await;
    }

    let read = |map: &Option<Arc<ProfileMap>>| map.as_ref().map_or_else(|| Ok(Profile::default()), |map| map.profile());
    let mut in_force = cache.get(tls_profile::NAME);
    tls.set_profile(read(&in_force)?);
    tasks.spawn(async move {
        loop {
            changed.notified().await;
            let current = cache.get(tls_profile::NAME);
            if std::mem::replace(&mut in_force, current) == in_force {
                continue;
            }
            match read(&in_force) {
                Ok(profile) => {
                    tls.set_profile(profile);
                    info!("serving under a new TLS profile");
                }
                Err(error) => warn!(error = format!("{error:#}"), "keeping the TLS profile in force"),
            }
        }
    });
    Ok(())
}
