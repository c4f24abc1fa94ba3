//! How far a cluster has come in joining its hub. The agent checks its own, and the operator each Klusterlet's.

use std::cell::Cell;

use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestCondition};

use super::{
    api::cluster::{MANAGED_CLUSTERS, ManagedCluster},
    hub_rights,
};
use crate::{
    doctor::{
        Basis, Cluster, Doctor, Finding, Outcome, Status, listed,
        rights::{self, Right},
    },
    runtime::{
        client::{Client, Resource, Source},
        conditions::{Conditions as _, Truth},
        secret::{SECRETS, Secret},
    },
};

const REQUESTS: Resource = Resource::of::<CertificateSigningRequest>();
const NOT_JOINED: &str = "the agent has no hub credential yet";

/// What an agent has to reach its hub with.
pub struct Membership {
    /// Goes before the name of each check.
    pub prefix: String,
    /// Best hub first.
    pub bootstraps: Vec<Source>,
    pub credential: Option<Source>,
    /// An agent that is given none picks one at its first start.
    pub cluster_name: Option<String>,
    pub uses_certificates: bool,
    pub registers: bool,
    pub works: bool,
}

impl Membership {
    /// Gives the hub, under the agent's own credential.
    pub async fn examine(&self, doctor: &Doctor) -> Basis<Cluster> {
        let name = |check: &str| format!("{}{check}", self.prefix);
        let bootstrap = self.bootstrap(doctor).await;
        let hub = match &self.credential {
            Some(source) => doctor.reach(&name("hub"), source.clone()).await,
            None => Basis::absent(NOT_JOINED),
        };
        // Either may be the only one that can see the cluster: a hub withdraws rights, and a bootstrap token expires.
        let views = || {
            let clients: Vec<_> = [&hub, &bootstrap].into_iter().flat_map(|it| it.get()).map(|it| &it.client).collect();
            if clients.is_empty() {
                (if self.credential.is_some() { &hub } else { &bootstrap }).get()?;
            }
            let unnamed = || Finding::skipped("the agent has yet to pick the cluster's name");
            Ok::<_, Finding>((clients, self.cluster_name.as_deref().ok_or_else(unnamed)?))
        };
        if self.registers && self.uses_certificates {
            let requests = async {
                let (clients, cluster) = views()?;
                first_sight(&clients, async |client| self.request(client, cluster).await).await
            };
            doctor.check(&name("hub-csr"), requests).await;
        }
        let registration = async {
            let (clients, cluster) = views()?;
            first_sight(&clients, async |client| self.registration(client, cluster).await).await
        };
        doctor.check(&name("hub-registration"), registration).await;
        let permissions = async {
            let fix = "accept the cluster on the hub, and see that the hub's controllers run: they grant these";
            rights::held(hub.get()?, self.rights_to_serve(views()?.1), fix).await
        };
        doctor.check(&name("hub-permissions"), permissions).await;
        hub
    }

    /// The first hub that will do. An agent with one hub needs its bootstrap credential only to join. With several,
    /// it needs one of them at each start, to choose by.
    async fn bootstrap(&self, doctor: &Doctor) -> Basis<Cluster> {
        let mut chosen = Basis::absent("there is no bootstrap kubeconfig");
        let (has_several, is_settled) = (self.bootstraps.len() > 1, Cell::new(false));
        for (number, source) in (1..).zip(&self.bootstraps) {
            let was_settled = is_settled.get();
            let suffix = if has_several { format!("-{number}") } else { String::new() };
            let name = format!("{}bootstrap{suffix}", self.prefix);
            let checks = Box::pin(async {
                let hub = doctor.reach(&name, source.clone()).await;
                let fix = "get a new bootstrap kubeconfig from the hub, as `clusteradm get token` does";
                let permissions = async {
                    let finding = rights::held(hub.get()?, self.rights_to_join(), fix).await?;
                    is_settled.set(was_settled || finding.status != Status::Failed);
                    Ok(finding)
                };
                doctor.check(&format!("{name}-permissions"), permissions).await;
                hub
            });
            let is_spare =
                if has_several { was_settled || number < self.bootstraps.len() } else { self.credential.is_some() };
            let hub = if is_spare { doctor.leniently(checks).await } else { checks.await };
            if chosen.get().is_err() || is_settled.get() != was_settled {
                chosen = hub;
            }
        }
        chosen
    }

    fn rights_to_join(&self) -> Vec<Right> {
        let narrow = |right: Right| match (&*right.resource, &*right.verb) {
            ("managedclusters", "create") if self.bootstraps.len() == 1 => {
                Some(right.only_for("a hub that does not create it by itself"))
            }
            ("certificatesigningrequests", _) => self.uses_certificates.then_some(right),
            _ => Some(right),
        };
        hub_rights::to_join().into_iter().map(Right::from).filter_map(narrow).collect()
    }

    fn rights_to_serve(&self, cluster: &str) -> Vec<Right> {
        let is_needed = |right: &Right| match &*right.resource {
            "manifestworks" | "manifestworks/status" => self.works,
            "certificatesigningrequests" | "managedclusters/clientcertificates" => {
                self.registers && self.uses_certificates
            }
            _ => self.registers,
        };
        let narrow = |right: Right| match right.resource.split('/').next() {
            Some("events") => right.only_for("Events"),
            Some("managedclusteraddons") => right.only_for("add-ons"),
            _ => right,
        };
        let all = hub_rights::to_serve(cluster).into_iter().chain(hub_rights::also_used(cluster));
        all.map(Right::from).filter(is_needed).map(narrow).collect()
    }

    /// The newest of the agent's own requests, which is the one that it waits for.
    async fn request(&self, hub: &Client, cluster: &str) -> Outcome {
        let ours = format!("open-cluster-management.io/cluster-name={cluster},!open-cluster-management.io/addon-name");
        let items: Vec<CertificateSigningRequest> =
            hub.get(&REQUESTS.collection("").query("labelSelector", &ours)).await?.items()?;
        let Some(newest) = items.into_iter().max_by_key(|csr| csr.metadata.creation_timestamp.clone()) else {
            return Ok(Finding::ok("no request is open"));
        };
        let (name, status) = (newest.metadata.name.unwrap_or_default(), newest.status.unwrap_or_default());
        let find = |kind: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == kind);
        let (detail, fix) = match (find("Denied").or(find("Failed")), find("Approved")) {
            (Some(CertificateSigningRequestCondition { message, reason, .. }), _) => {
                let words = listed([reason, message].into_iter().flatten(), ": ");
                let fix = format!("on the hub: kubectl delete csr {name}; the agent then asks again");
                return Err(Finding::failed(format!("the hub denied CSR {name}: {words}"), fix));
            }
            (None, None) => {
                (format!("CSR {name} is pending"), format!("on the hub: kubectl certificate approve {name}"))
            }
            (None, Some(_)) if status.certificate.as_ref().is_none_or(|pem| pem.0.is_empty()) => (
                format!("CSR {name} is approved, but not signed"),
                "see that the hub's kube-controller-manager runs its csrsigning controller".into(),
            ),
            (None, Some(_)) => return Ok(Finding::ok(format!("CSR {name} is approved and signed"))),
        };
        // A renewal has until the certificate in use expires.
        Ok(if self.credential.is_some() { Finding::warning(detail, fix) } else { Finding::failed(detail, fix) })
    }

    async fn registration(&self, hub: &Client, name: &str) -> Outcome {
        let Some(reply) = hub.find(&MANAGED_CLUSTERS.object("", name)).await? else {
            let detail = format!("the hub has no ManagedCluster {name}");
            return Ok(match self.credential {
                Some(_) => Finding::failed(detail, "delete the hub Secret and restart the agent, to join anew"),
                None => Finding::warning(detail, "start the agent: it asks to join"),
            });
        };
        let cluster: ManagedCluster = reply.parse()?;
        if !cluster.spec.hub_accepts_client {
            let patch = r#"{"spec":{"hubAcceptsClient":true}}"#;
            let fix = format!("on the hub: kubectl patch managedcluster {name} --type=merge -p '{patch}'");
            return Err(Finding::failed(format!("the hub has not accepted {name}"), fix));
        }
        let stages = [
            ("HubAcceptedManagedCluster", "see that the hub's registration controller runs"),
            ("ManagedClusterJoined", "see that the agent runs, and that its CSR is approved"),
            ("ManagedClusterConditionAvailable", "see that the agent runs, and reaches both API servers"),
        ];
        let conditions = &cluster.status.conditions;
        let Some((kind, fix)) = stages.into_iter().find(|(kind, _)| !conditions.is(kind, Truth::True)) else {
            return Ok(Finding::ok(format!("{name} is accepted, has joined and is available")));
        };
        let state = conditions.find(kind).map_or("not set".into(), |it| format!("{:?}: {}", it.status, it.message));
        Err(Finding::failed(format!("{name} is accepted, but {kind} is {state}"), fix))
    }
}

/// The outcome under the first credential that may look.
async fn first_sight(clients: &[&Client], look: impl AsyncFn(&Client) -> Outcome) -> Outcome {
    let mut outcome = Err(Finding::skipped(NOT_JOINED));
    for client in clients {
        outcome = look(client).await;
        if !outcome.as_ref().is_err_and(|finding| finding.status == Status::Skipped) {
            break;
        }
    }
    outcome
}

pub async fn read_secret(cluster: &Cluster, namespace: &str, name: &str) -> Outcome<Option<Secret>> {
    Ok(cluster.client.find(&SECRETS.object(namespace, name)).await?.map(|reply| reply.parse()).transpose()?)
}
