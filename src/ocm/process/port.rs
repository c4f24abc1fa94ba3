//! The HTTPS port, set up from `--config`, else the TLS flags, else the `ocm-tls-profile` ConfigMap.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail};
use tokio::{sync::Notify, task::JoinSet};
use tracing::{info, warn};

use super::config_file::{ConfigFile, ServingInfo};
use crate::{
    ocm::tls_profile::{self, CONFIG_MAPS, ProfileMap},
    runtime::{
        cache::Cache,
        client::Client,
        flags::given,
        pod,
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
    #[command(flatten)]
    pub tls: tls::Flags,
}

pub struct Port {
    address: String,
    /// `None` follows the ConfigMap.
    profile: Option<Profile>,
    certificate: Option<CertificateFiles>,
    metrics_are_open: bool,
}

impl Flags {
    pub fn read(self, config: Option<&ConfigFile>) -> Result<Port> {
        let Self { listen, tls } = self;
        let serving = config.and_then(|file| file.serving_info.clone()).unwrap_or_default();
        let certificate = certificate_files(&serving)?;
        let ServingInfo { bind_address, min_tls_version, cipher_suites, .. } = serving;
        let profile = if config.is_some() {
            if tls.are_given() {
                warn!("--tls-min-version and --tls-cipher-suites have no effect beside --config");
            }
            let suites: Vec<_> = cipher_suites.iter().flatten().map(String::as_str).collect();
            Some(Profile::new(&min_tls_version.unwrap_or_default(), &suites).context("servingInfo in --config")?)
        } else {
            tls.are_given().then(|| tls.profile()).transpose()?
        };
        Ok(Port {
            address: given(listen).or(given(bind_address)).unwrap_or_else(|| "0.0.0.0:8443".into()),
            profile,
            certificate,
            metrics_are_open: config.and_then(|file| file.authorization.as_ref()?.disabled) == Some(true),
        })
    }
}

pub fn certificate_files(serving: &ServingInfo) -> Result<Option<CertificateFiles>> {
    match (given::<String>(serving.cert_file.clone()), given::<String>(serving.key_file.clone())) {
        (Some(certificate), Some(key)) => Ok(Some(CertificateFiles::new(pod::path(certificate), pod::path(key)))),
        (None, None) => Ok(None),
        _ => bail!("servingInfo in --config: give certFile and keyFile together"),
    }
}

pub fn mounted_certificate() -> CertificateFiles {
    CertificateFiles::new(pod::path(MOUNTED_CERTIFICATE), pod::path(MOUNTED_KEY))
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
        let Self { address, profile, certificate, metrics_are_open } = self;
        let is_required = certificate.is_some();
        let files = certificate.unwrap_or_else(mounted_certificate);
        let pair = if is_required || files.exist() { files.load() } else { tls::self_signed() }?;
        let tls = Arc::new(ServerTls::new(profile.clone().unwrap_or_default(), pair));
        if profile.is_none() {
            follow_config_map(client, namespace, tls.clone(), tasks).await?;
        }
        let rotated = tls.clone();
        tasks.spawn(files.follow(move |pair| rotated.set_certificate(pair)));
        let routes = server::routes(health.clone(), (!metrics_are_open).then(|| Access::new(client.clone())));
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
