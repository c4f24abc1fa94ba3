//! The HTTPS port that the API server calls: one path validates DiskConfigs, and one gives pods their disks.

mod arrivals;
mod certificates;
mod doctor;
mod mutate;
mod review;
mod validate;

use std::{convert::Infallible, env, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use axum::{
    Router,
    extract::{Request, State},
    response::Response,
    routing::post,
};
use tokio::{sync::watch, task::JoinSet};

use self::arrivals::Arrivals;
pub use self::{
    certificates::{CONFIGURATIONS, SECRET},
    doctor::examine,
    validate::check_class,
};
use super::{cluster::Cluster, driver::Supported};
use crate::runtime::{
    flags::{self, given},
    pod,
    server::{Endpoint, Health, Limits, Listener},
    tls::{self, CertificateFiles, Profile, ServerTls},
};

/// Go's client drops a connection after 90 idle seconds. If the server did so first, a call could meet the close.
const LIMITS: Limits = Limits { body_bytes: review::MAX_BYTES, idle: Duration::from_mins(2) };

#[derive(clap::Args)]
#[command(next_help_heading = "Webhooks")]
#[group(id = "webhook")]
pub struct Flags {
    /// Address of the HTTPS port that the API server calls
    #[arg(long = "webhook-bind-address", value_name = "HOST:PORT", default_value = ":9443")]
    address: String,
    /// Holds tls.crt and tls.key; without them deckhand issues its own [default: $TMPDIR/k8s-webhook-server/serving-certs]
    #[arg(long = "webhook-cert-dir", value_name = "FOLDER")]
    folder: Option<String>,
    /// How long a certificate that deckhand issues is valid
    #[arg(long = "webhook-cert-lifetime", value_name = "DURATION", default_value = "8760h")]
    #[arg(value_parser = flags::positive_duration)]
    lifetime: Duration,
    #[command(flatten)]
    pub tls: tls::Flags,
}

/// What the environment asks of the webhooks.
pub struct Rules {
    pub supported: Supported,
    /// A pod that cannot get its disks is refused.
    pub refuses_pods: bool,
    /// A pod may run only where its driver does.
    pub requires_driver: bool,
}

pub struct Port {
    listener: Listener,
    profile: Profile,
    certificates: certificates::Sources,
}

struct Webhooks {
    cluster: Arc<Cluster>,
    rules: Rules,
    arrivals: Arrivals,
}

impl Flags {
    pub fn certificate_files(&self) -> CertificateFiles {
        let usual = || {
            // The temporary folder of the machine that makes a plan says nothing of the pod's.
            pod::copy().map_or_else(env::temp_dir, |_| pod::path("/tmp")).join("k8s-webhook-server/serving-certs")
        };
        let folder: PathBuf = given(self.folder.clone()).unwrap_or_else(usual);
        CertificateFiles::new(folder.join("tls.crt"), folder.join("tls.key"))
    }

    pub async fn bind(self) -> Result<Port> {
        let certificates = self.certificates()?;
        let Self { address, tls, .. } = self;
        Ok(Port {
            profile: tls.profile()?,
            certificates,
            listener: Listener::bind(&address).await.context("--webhook-bind-address")?.with_limits(LIMITS),
        })
    }

    pub fn certificates(&self) -> Result<certificates::Sources> {
        certificates::Sources::open(self.certificate_files(), self.lifetime)
    }
}

impl Port {
    /// Answers from the moment that there is a certificate, and is ready once the caches are full too.
    pub fn serve(self, cluster: Arc<Cluster>, rules: Rules, health: &Health, tasks: &mut JoinSet<Infallible>) {
        let Self { listener, profile, certificates } = self;
        let (serving, mut started) = watch::channel(None::<Arc<ServerTls>>);
        tasks.spawn(certificates.follow(cluster.clone(), move |pair| {
            serving.send_modify(|serving| match serving {
                Some(tls) => tls.set_certificate(pair),
                None => *serving = Some(Arc::new(ServerTls::new(profile.clone(), pair))),
            });
        }));

        let (serving, seen) = (started.clone(), cluster.clone());
        health.add(Endpoint::Ready, "webhooks", move || {
            let needs = [
                (serving.borrow().is_some(), "a certificate"),
                (seen.configs.is_listed(), "the list of DiskConfigs"),
                (seen.classes.is_listed(), "the list of StorageClasses"),
                (seen.claims.is_listed(), "the list of claims"),
            ];
            needs.iter().find(|(is_met, _)| !is_met).map_or(Ok(None), |(_, what)| Err(format!("waiting for {what}")))
        });

        let routes = Router::new()
            .route("/validate-discoblocks-ondat-io-v1-diskconfig", post(validate))
            .route("/mutate-v1-pod", post(mutate))
            .with_state(Arc::new(Webhooks { cluster, rules, arrivals: Arrivals::default() }));
        tasks.spawn(async move {
            let tls = started.wait_for(Option::is_some).await.ok().and_then(|tls| tls.clone());
            match tls {
                Some(tls) => listener.serve(routes, Some(tls)).await,
                None => std::future::pending().await,
            }
        });
    }
}

async fn validate(State(webhooks): State<Arc<Webhooks>>, request: Request) -> Response {
    match review::read(request).await {
        Ok(review) => review.answer(validate::decide(&webhooks, &review).await),
        Err(refusal) => refusal,
    }
}

async fn mutate(State(webhooks): State<Arc<Webhooks>>, request: Request) -> Response {
    match review::read(request).await {
        Ok(review) => review.answer(mutate::decide(&webhooks, &review).await),
        Err(refusal) => refusal,
    }
}
