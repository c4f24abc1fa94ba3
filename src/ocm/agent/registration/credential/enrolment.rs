//! Gets certificates from the hub, one CSR at a time, for the agent and for add-ons.

use std::{
    fmt,
    sync::{Arc, LazyLock},
    time::Duration,
};

use anyhow::{Context as _, Result};
use k8s_openapi::{ByteString, api::certificates::v1::CertificateSigningRequestCondition};
use prometheus::IntGaugeVec;
use serde::{Deserialize, de::IgnoredAny};
use tokio::sync::watch;
use tracing::{info, warn};

use super::{
    CERTIFICATE, KEY, Renewal, holds_companions,
    request::{ADDON_LABEL, CLUSTER_LABEL, Draft, Request},
};
use crate::{
    ocm::{
        agent::{
            Settings, gates,
            registration::{Hub, Tasks, flags::Options},
        },
        process::Process,
    },
    runtime::{
        cache::Cache,
        client::{Client, Path, Resource},
        conditions::{Condition, Truth},
        events::{Event, Recorder, Reference, Severity},
        metrics,
        object::Object,
        secret::{self, Data, Secret},
        tls,
        x509::Certificate,
    },
};

const GROUP: &str = "certificates.k8s.io";
/// For the cluster, and for each add-on. The hub removes old CSRs by itself.
const MAX_REQUESTS: usize = 10;

static HELD: LazyLock<IntGaugeVec> = LazyLock::new(|| metrics::CERTIFICATES_HELD.register());

type Csr = Object<IgnoredAny, CsrStatus>;

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct CsrStatus {
    conditions: Vec<CertificateSigningRequestCondition>,
    certificate: ByteString,
}

/// The hub's certificates API, with this cluster's CSRs in view.
pub struct Signing {
    client: Client,
    resource: Resource,
    requests: Arc<Cache<Csr>>,
    changes: watch::Receiver<()>,
    expiration_seconds: Option<u32>,
    events: Recorder,
}

impl Signing {
    pub(in super::super) async fn watch(
        process: &Process,
        settings: &Settings,
        options: &Options,
        hub: &Hub,
        tasks: &mut Tasks,
    ) -> Self {
        let client = hub.client();
        let is_old =
            settings.gates.is_on(gates::V1BETA1_CSR) && matches!(client.find(&Path::api(GROUP, "v1")).await, Ok(None));
        let resource = Resource::new(GROUP, if is_old { "v1beta1" } else { "v1" }, "certificatesigningrequests");
        let ours = resource.collection("").query("labelSelector", &format!("{CLUSTER_LABEL}={}", hub.cluster_name));
        let (requests, (changed, changes)) = (Arc::<Cache<Csr>>::default(), watch::channel(()));
        tasks.spawn(requests.clone().follow(hub.watch_of(ours), move |_| changed.send_replace(())));
        let (expiration_seconds, events) = (options.certificate_seconds, process.events.clone());
        Self { client, resource, requests, changes, expiration_seconds, events }
    }

    pub async fn listed(&self) -> Result<()> {
        self.requests.whole().await
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.clone()
    }
}

pub enum Progress {
    /// The certificate and its key. They are handed over again until [`Enrolment::stored`].
    Issued(Data),
    Held(Hold),
}

/// Why there is no certificate yet. A change among the CSRs may end it.
#[derive(Clone, Debug, PartialEq)]
pub enum Hold {
    Unlisted(Option<String>),
    Pending { name: String },
    Denied { name: String, message: String },
    TooMany,
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unlisted(None) => write!(f, "waiting for the hub's list of CSRs"),
            Self::Unlisted(Some(error)) => write!(f, "cannot list CSRs on the hub: {error}"),
            Self::Pending { name } => write!(f, "waiting for the hub to approve and sign CSR {name}"),
            Self::Denied { name, message } => {
                write!(f, "the hub denied CSR {name} ({message}): delete it to try again")
            }
            Self::TooMany => {
                write!(f, "blocked by {MAX_REQUESTS} or more earlier CSRs on the hub: delete some to go on")
            }
        }
    }
}

impl Hold {
    fn label(&self) -> &'static str {
        match self {
            Self::Unlisted(_) | Self::Pending { .. } => "pending",
            Self::Denied { .. } => "denied",
            Self::TooMany => "blocked",
        }
    }

    /// Whether only a person, or the hub's clean-up, can end it.
    pub fn is_stuck(&self) -> bool {
        matches!(self, Self::Denied { .. } | Self::TooMany)
    }
}

pub struct Enrolment {
    request: Request,
    stage: Stage,
    hold: Option<Hold>,
    renewal: Renewal,
}

enum Stage {
    Idle,
    Drafted(Draft),
    Sent(Draft),
    Issued(Data),
}

impl Enrolment {
    pub fn new(request: Request) -> Self {
        Self { request, stage: Stage::Idle, hold: None, renewal: Renewal::default() }
    }

    /// How long `secret` may stay as it is. Zero if it needs a new certificate, or one is on its way.
    pub fn rest(&mut self, secret: Option<&Secret>, companions: &Data) -> Duration {
        let Some(secret) = secret.filter(|_| matches!(self.stage, Stage::Idle)) else { return Duration::ZERO };
        let is_whole =
            holds_companions(secret, companions) && tls::key_pair(secret.get(CERTIFICATE), secret.get(KEY)).is_ok();
        let held = Certificate::from_pem_chain(secret.get(CERTIFICATE)).ok();
        let held = held.filter(|held| is_whole && held.subject == self.request.subject);
        let rest = held.map_or(Duration::ZERO, |held| self.renewal.rest(held.not_before, held.not_after));
        if !rest.is_zero() {
            // Someone else may have supplied what we were held from.
            self.set_hold(None);
        }
        rest
    }

    pub async fn advance(&mut self, signing: &Signing) -> Result<Progress> {
        let progress = self.step(signing).await?;
        let hold = if let Progress::Held(hold) = &progress { Some(hold.clone()) } else { None };
        if hold != self.hold {
            if let Some(hold) = &hold {
                self.announce(hold, signing);
            }
            self.set_hold(hold);
        }
        Ok(progress)
    }

    pub fn stored(&mut self) {
        self.stage = Stage::Idle;
        self.renewal.renewed();
    }

    async fn step(&mut self, signing: &Signing) -> Result<Progress> {
        loop {
            self.stage = match &self.stage {
                Stage::Idle => {
                    let Some(requests) = signing.requests.all() else {
                        return Ok(Progress::Held(Hold::Unlisted(signing.requests.stall().map(|e| e.to_string()))));
                    };
                    let is_ours = |csr: &Csr| csr.metadata.labels.get(ADDON_LABEL) == self.request.addon.as_ref();
                    if requests.iter().filter(|(_, csr)| is_ours(csr)).count() >= MAX_REQUESTS {
                        return Ok(Progress::Held(Hold::TooMany));
                    }
                    Stage::Drafted(self.request.draft(signing.expiration_seconds)?)
                }
                Stage::Drafted(draft) => {
                    let created = match signing.client.create(&signing.resource.collection(""), &draft.object).await {
                        Err(error) if error.is_conflict() => {
                            signing.client.get(&signing.resource.object("", &draft.name)).await
                        }
                        other => other,
                    };
                    signing.requests.put(&created.context("create a CSR")?)?;
                    Stage::Sent(draft.clone())
                }
                Stage::Sent(Draft { name, key_pem, .. }) => match signing.requests.get(name) {
                    None => Stage::Idle,
                    Some(csr) => {
                        let certificate = match outcome(&csr) {
                            Ok(certificate) => certificate,
                            Err(hold) => return Ok(Progress::Held(hold)),
                        };
                        if let Err(error) = tls::key_pair(certificate, key_pem.as_bytes()) {
                            let error = error.context(format!("use the certificate in CSR {name}"));
                            self.stage = Stage::Idle;
                            return Err(error);
                        }
                        Stage::Issued(secret::data([(CERTIFICATE, certificate), (KEY, key_pem.as_bytes())]))
                    }
                },
                Stage::Issued(data) => return Ok(Progress::Issued(data.clone())),
            };
        }
    }

    fn announce(&self, hold: &Hold, signing: &Signing) {
        let user = &self.request.subject.common_name;
        let reason = match hold {
            Hold::Unlisted(_) => return,
            Hold::Pending { name } => return info!(csr = name, user, "waiting for the hub to approve a CSR"),
            Hold::Denied { .. } => "CertificateRequestDenied",
            Hold::TooMany => "ClientCertificateCreationHalted",
        };
        warn!(user, reason = %hold, "cannot get a certificate");
        let regarding = Reference {
            api_version: "cluster.open-cluster-management.io/v1".into(),
            kind: "ManagedCluster".into(),
            name: self.request.cluster.clone(),
            ..Reference::default()
        };
        let note = format!("No certificate for {user}: {hold}");
        signing.events.record(Event { severity: Severity::Warning, reason, regarding, note });
    }

    fn set_hold(&mut self, hold: Option<Hold>) {
        let gauge = |hold: &Hold| HELD.with_label_values(&[hold.label()]);
        self.hold.iter().for_each(|old| gauge(old).dec());
        hold.iter().for_each(|new| gauge(new).inc());
        self.hold = hold;
    }

    /// The condition for a certificate that has been stored, or for the reason why there is none.
    pub fn condition(outcome: Result<&Data, String>) -> Condition {
        let (status, reason, message) = match outcome {
            Ok(data) => {
                let certificate = data.get(CERTIFICATE).and_then(|pem| Certificate::from_pem_chain(&pem.0).ok());
                let validity = certificate.map(|c| format!(" from {} to {}", c.not_before, c.not_after));
                (
                    Truth::True,
                    "ClientCertificateUpdated",
                    format!("The certificate is valid{}", validity.unwrap_or_default()),
                )
            }
            Err(reason) => (Truth::False, "ClientCertificateUpdateFailed", format!("No new certificate: {reason}")),
        };
        Condition::new("ClusterCertificateRotated", status, reason, message)
    }
}

impl Drop for Enrolment {
    fn drop(&mut self) {
        self.set_hold(None);
    }
}

fn outcome(csr: &Csr) -> Result<&[u8], Hold> {
    let name = csr.metadata.name.clone();
    let find = |kinds: &[&str]| csr.status.conditions.iter().find(|condition| kinds.contains(&&*condition.type_));
    if let Some(refusal) = find(&["Denied", "Failed"]) {
        let words = [&refusal.message, &refusal.reason].into_iter().flatten().find(|text| !text.is_empty());
        return Err(Hold::Denied { name, message: words.unwrap_or(&refusal.type_).clone() });
    }
    let certificate = &csr.status.certificate.0;
    if find(&["Approved"]).is_some() && !certificate.is_empty() { Ok(certificate) } else { Err(Hold::Pending { name }) }
}
