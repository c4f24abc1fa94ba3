//! Stands in for the hub's registration controller and its administrator.
//!
//! Watches CSRs and ManagedClusters. Writes approvals, acceptance, and each cluster's namespace, lease and RBAC.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::admission::{Policies, Verdict};
use super::{ADDON_LABEL, ALL_CLUSTERS_GROUP, BOOTSTRAP_NAMESPACE, CLUSTER_LABEL, CLUSTERS, CSRS, cluster_group};
use crate::control_plane::namespace;
use crate::object::{self, conditions, is_true, items, text};
use crate::{ApiError, ControlPlane, Mirror, Subject};

const ACCEPTED: &str = "HubAcceptedManagedCluster";
const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client";
/// The stand-in is every other signer too.
const CUSTOM_LIFETIME: Duration = Duration::from_hours(24);
const RBAC: &str = "rbac.authorization.k8s.io";
/// A round reads only memory, so it can be frequent.
const ROUND: Duration = Duration::from_millis(50);

/// Runs until dropped.
pub struct StandIn {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl StandIn {
    pub fn start(hub: Arc<ControlPlane>, policies: Policies) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let (requests, clusters) = (Mirror::new(hub.api(), CSRS), Mirror::new(hub.api(), CLUSTERS));
            let mut controller = Controller { hub, policies, accepted_once: HashSet::new() };
            while stopped.recv_timeout(ROUND) == Err(RecvTimeoutError::Timeout) {
                for request in requests.select(|request| conditions(request).is_empty()) {
                    report(controller.decide(request, &clusters));
                }
                for cluster in clusters.select(|cluster| controller.is_unsettled(cluster)) {
                    report(controller.admit(&cluster));
                }
            }
        });
        Self { stop, thread: Some(thread) }
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.stop.send(()).ok();
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}

/// The next round tries again. A conflict or a vanished object only means that the mirror was behind.
fn report(outcome: Result<()>) {
    if let Err(error) = outcome
        && !matches!(ApiError::code_of(&error), Some(404 | 409))
    {
        eprintln!("hub stand-in: {error:#}");
    }
}

struct Controller {
    hub: Arc<ControlPlane>,
    policies: Policies,
    /// By UID, so that a later `hubAcceptsClient: false` sticks.
    accepted_once: HashSet<String>,
}

impl Controller {
    fn decide(&self, mut csr: Value, clusters: &Mirror) -> Result<()> {
        let cluster = text(&csr["metadata"]["labels"][CLUSTER_LABEL]);
        let policy = self.policies.of(cluster);
        // An administrator approves a cluster that has appeared. If the certificate comes sooner, the Go agent
        // abandons the creation of its ManagedCluster for good.
        let has_appeared = clusters.count(|known| object::name(known) == cluster) > 0;
        let decision = match policy.verdict {
            Verdict::Approve if has_appeared && self.is_entitled(&csr)? => "Approved",
            Verdict::Deny => "Denied",
            Verdict::Approve | Verdict::Hold => return Ok(()),
        };
        let path = format!("{CSRS}/{}", object::name(&csr));
        // The certificate goes in first, or kube-controller-manager would race to sign the approved request.
        let own_signer = (csr["spec"]["signerName"] != CLIENT_SIGNER).then_some(CUSTOM_LIFETIME);
        if let (Verdict::Approve, Some(lifetime)) = (policy.verdict, policy.certificate_lifetime.or(own_signer))
            && csr["status"]["certificate"].is_null()
        {
            let (request, now) = (object::bytes(&csr["spec"]["request"]).context("no request")?, SystemTime::now());
            let certificate = self.hub.sign_request(&request, now..now + lifetime)?;
            csr["status"]["certificate"] = BASE64_STANDARD.encode(certificate).into();
            csr = self.hub.api().replace(&format!("{path}/status"), &csr)?;
        }
        csr["status"]["conditions"] = json!([{"type": decision, "status": "True", "reason": "HubStandIn"}]);
        self.hub.api().replace(&format!("{path}/approval"), &csr).map(drop)
    }

    /// A well-formed request from a bootstrap credential, or an accepted cluster's request for its own identity or
    /// for an add-on's.
    fn is_entitled(&self, csr: &Value) -> Result<bool> {
        let labels = &csr["metadata"]["labels"];
        if labels[ADDON_LABEL].is_string() {
            return Ok(items(&csr["spec"]["groups"]).contains(&cluster_group(text(&labels[CLUSTER_LABEL])).into()));
        }
        let Some(user) = requested_agent(csr) else { return Ok(false) };
        let spec = &csr["spec"];
        if items(&spec["groups"]).contains(&format!("system:serviceaccounts:{BOOTSTRAP_NAMESPACE}").into()) {
            return Ok(true);
        }
        let renewal = json!({
            "group": "register.open-cluster-management.io",
            "resource": "managedclusters",
            "subresource": "clientcertificates",
            "verb": "renew",
        });
        Ok(spec["username"] == user && self.hub.allows(&user, &spec["groups"], &renewal)?)
    }

    fn is_unsettled(&self, cluster: &Value) -> bool {
        self.awaits_acceptance(cluster) || (cluster["spec"]["hubAcceptsClient"] == true) != is_true(cluster, ACCEPTED)
    }

    fn awaits_acceptance(&self, cluster: &Value) -> bool {
        !self.accepted_once.contains(text(&cluster["metadata"]["uid"]))
            && !self.policies.of(object::name(cluster)).hold_acceptance
    }

    fn admit(&mut self, cluster: &Value) -> Result<()> {
        let name = object::name(cluster);
        if self.awaits_acceptance(cluster) {
            self.hub.api().patch(&format!("{CLUSTERS}/{name}"), &json!({"spec": {"hubAcceptsClient": true}}))?;
            self.accepted_once.insert(text(&cluster["metadata"]["uid"]).to_owned());
            Ok(())
        } else if cluster["spec"]["hubAcceptsClient"] == true {
            self.grant(name)?;
            self.set_accepted(cluster, "True", "HubClusterAdminAccepted")
        } else if is_true(cluster, ACCEPTED) {
            self.revoke(name)?;
            self.set_accepted(cluster, "False", "HubClusterAdminDenied")
        } else {
            Ok(())
        }
    }

    fn grant(&self, cluster: &str) -> Result<()> {
        let api = self.hub.api();
        let role = cluster_role(
            cluster,
            &[
                rule("certificates.k8s.io", "certificatesigningrequests", &[], &["create", "get", "list", "watch"]),
                rule("register.open-cluster-management.io", "managedclusters/clientcertificates", &[], &["renew"]),
                own_cluster_rule(cluster, "managedclusters", &["get", "list", "watch", "update"]),
                own_cluster_rule(cluster, "managedclusters/status", &["patch", "update"]),
            ],
        );
        let binding = binding("ClusterRoleBinding", cluster, object::name(&role));
        for object in [namespace(cluster), namespace_binding(cluster), role, binding] {
            api.apply(&object)?;
        }
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": "managed-cluster-lease", "namespace": cluster, "labels": {CLUSTER_LABEL: cluster}},
            "spec": {"holderIdentity": "managed-cluster-lease", "renewTime": now()?.replace('Z', ".000000Z")},
        });
        if api.get(&api.path_of(&lease)?)?.is_none() {
            api.create(&lease)?;
        }
        Ok(())
    }

    /// A cluster that is no longer accepted may still read that it is not.
    fn revoke(&self, cluster: &str) -> Result<()> {
        let api = self.hub.api();
        api.apply(&cluster_role(cluster, &[own_cluster_rule(cluster, "managedclusters", &["get", "list", "watch"])]))?;
        api.delete(&api.path_of(&namespace_binding(cluster))?).map(drop)
    }

    fn set_accepted(&self, cluster: &Value, status: &str, reason: &str) -> Result<()> {
        let mut all: Vec<_> = conditions(cluster).iter().filter(|other| other["type"] != ACCEPTED).cloned().collect();
        all.push(json!({
            "type": ACCEPTED,
            "status": status,
            "reason": reason,
            "message": "Decided by the hub stand-in",
            "lastTransitionTime": now()?,
        }));
        let version = &cluster["metadata"]["resourceVersion"];
        let patch = json!({"metadata": {"resourceVersion": version}, "status": {"conditions": all}});
        self.hub.api().patch(&format!("{CLUSTERS}/{}/status", object::name(cluster)), &patch).map(drop)
    }
}

/// The user that a CSR asks to be, if its signer, label and subject are those of a cluster's agent.
fn requested_agent(csr: &Value) -> Option<String> {
    let group = cluster_group(csr["metadata"]["labels"][CLUSTER_LABEL].as_str()?);
    let subject = Subject::of_request(&object::bytes(&csr["spec"]["request"])?).ok()?;
    let agent_id = subject.user.strip_prefix(&group)?.strip_prefix(':')?;
    let groups: BTreeSet<_> = subject.groups.iter().filter(|group| *group != ALL_CLUSTERS_GROUP).collect();
    let well_formed = csr["spec"]["signerName"] == CLIENT_SIGNER
        && !agent_id.is_empty()
        && !agent_id.contains(':')
        && groups == BTreeSet::from([&group]);
    well_formed.then_some(subject.user)
}

fn rule(group: &str, resource: &str, names: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "resourceNames": names, "verbs": verbs})
}

fn own_cluster_rule(cluster: &str, resource: &str, verbs: &[&str]) -> Value {
    rule("cluster.open-cluster-management.io", resource, &[cluster], verbs)
}

fn cluster_role(cluster: &str, rules: &[Value]) -> Value {
    let metadata = json!({"name": format!("lab:cluster:{cluster}")});
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": metadata, "rules": rules})
}

fn binding(kind: &str, cluster: &str, role: &str) -> Value {
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": kind,
        "metadata": {"name": role},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
        "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": cluster_group(cluster)}],
    })
}

fn namespace_binding(cluster: &str) -> Value {
    let mut binding = binding("RoleBinding", cluster, "lab:cluster-namespace");
    binding["metadata"]["namespace"] = cluster.into();
    binding
}

/// RFC 3339, in whole seconds.
fn now() -> Result<String> {
    Ok(OffsetDateTime::now_utc().replace_nanosecond(0)?.format(&Rfc3339)?)
}
