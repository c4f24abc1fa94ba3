//! Manifests to deliver, and short ways to deliver and inspect them.

use std::time::Duration;

use lab::{
    Agent, AuditedRequest, Lab, consistently, eventually,
    object::{condition, items, manifest_statuses, name, text},
};
use serde_json::{Value, json};

pub const RBAC: &str = "rbac.authorization.k8s.io/v1";
pub const WORK_FINALIZER: &str = "cluster.open-cluster-management.io/manifest-work-cleanup";
pub const RECORD_FINALIZER: &str = "cluster.open-cluster-management.io/applied-manifest-work-cleanup";
pub const HOLD: &str = "example.com/hold";
/// Several times as long as the agent takes to react.
pub const A_WHILE: Duration = Duration::from_secs(2);

pub fn agent() -> Agent {
    Agent::new(&Lab::shared(), crate::BINARY)
}

pub fn joined() -> Agent {
    joined_with(&[])
}

pub fn joined_with(flags: &[&str]) -> Agent {
    let mut agent = agent();
    agent.args(flags).start().wait_joined();
    agent
}

pub fn spec(manifests: &[&Value]) -> Value {
    json!({ "workload": { "manifests": manifests } })
}

/// `base` under a JSON merge patch.
pub fn with(base: &Value, changes: &Value) -> Value {
    let Some(changes) = changes.as_object() else { return changes.clone() };
    let mut merged = base.as_object().cloned().unwrap_or_default();
    for (key, change) in changes {
        let old = merged.remove(key).unwrap_or_default();
        merged.extend((!change.is_null()).then(|| (key.clone(), with(&old, change))));
    }
    merged.into()
}

/// A spec whose ConfigMaps and Deployments all have this `updateStrategy`.
pub fn spec_under(strategy: &Value, manifests: &[&Value]) -> Value {
    let configs = [("", "configmaps"), ("", "secrets"), ("apps", "deployments")].map(|(group, resource)| {
        let identifier = json!({ "group": group, "resource": resource, "namespace": "*", "name": "*" });
        json!({ "resourceIdentifier": identifier, "updateStrategy": strategy })
    });
    with(&spec(manifests), &json!({ "manifestConfigs": configs }))
}

pub fn orphaning(spec: &Value) -> Value {
    with(spec, &json!({ "deleteOption": { "propagationPolicy": "Orphan" } }))
}

pub fn labels(labels: &Value) -> Value {
    json!({ "metadata": { "labels": labels } })
}

pub fn finalizers(finalizers: &[&str]) -> Value {
    json!({ "metadata": { "finalizers": finalizers } })
}

pub fn owned_by(object: &Value, owner: &Value) -> Value {
    let reference =
        json!({ "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name(owner), "uid": uid(owner) });
    with(object, &json!({ "metadata": { "ownerReferences": [reference] } }))
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

/// One condition of one manifest.
#[track_caller]
pub fn verdict<'a>(work: &'a Value, ordinal: usize, kind: &str) -> &'a Value {
    condition(&manifest_statuses(work)[ordinal], kind).expect("the manifest has the condition")
}

/// A condition as `True/Reason`.
pub fn summary(condition: &Value) -> String {
    format!("{}/{}", text(&condition["status"]), text(&condition["reason"]))
}

pub trait Manifests {
    fn object(&self, api_version: &str, kind: &str, name: &str, fields: &Value) -> Value;
    /// Its name begins with the test's own cluster name.
    fn cluster_object(&self, api_version: &str, kind: &str, name: &str, fields: &Value) -> Value;
    /// A group that no other test has.
    fn group(&self) -> String;

    fn settings(&self, name: &str, value: &str) -> Value {
        self.object("v1", "ConfigMap", name, &json!({ "data": { "key": value } }))
    }

    fn secret(&self, name: &str, value: &str) -> Value {
        self.object("v1", "Secret", name, &json!({ "stringData": { "key": value } }))
    }

    fn deployment(&self, name: &str) -> Value {
        let container = json!({ "name": "main", "image": "web:1", "resources": { "limits": { "cpu": 0.5 } } });
        let template = json!({ "metadata": { "labels": { "app": name } }, "spec": { "containers": [container] } });
        let spec = json!({ "replicas": 1, "selector": { "matchLabels": { "app": name } }, "template": template });
        self.object("apps/v1", "Deployment", name, &json!({ "spec": spec }))
    }

    fn service(&self, name: &str) -> Value {
        self.object(
            "v1",
            "Service",
            name,
            &json!({ "spec": { "selector": { "app": "web" }, "ports": [{ "port": 80 }] } }),
        )
    }

    fn job(&self, name: &str) -> Value {
        let pod = json!({ "restartPolicy": "Never", "containers": [{ "name": "main", "image": "task:1" }] });
        self.object("batch/v1", "Job", name, &json!({ "spec": { "template": { "spec": pod } } }))
    }

    fn role(&self, name: &str, resource: &str, verbs: &[&str]) -> Value {
        let rules = json!([{ "apiGroups": [""], "resources": [resource], "verbs": verbs }]);
        self.object(RBAC, "Role", name, &json!({ "rules": rules }))
    }

    /// Gives the agent every right in the test's own group.
    fn role_for_group(&self) -> Value {
        let role = json!({
            "metadata": { "labels": { "open-cluster-management.io/aggregate-to-work": "true" } },
            "rules": [{ "apiGroups": [self.group()], "resources": ["*"], "verbs": ["*"] }],
        });
        self.cluster_object(RBAC, "ClusterRole", "group", &role)
    }

    fn definition(&self, kind: &str) -> Value {
        let (group, plural) = (self.group(), format!("{}s", kind.to_lowercase()));
        let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": { "name": format!("{plural}.{group}") },
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": { "kind": kind, "plural": plural },
                "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
            },
        })
    }

    fn custom(&self, kind: &str, name: &str) -> Value {
        self.object(&format!("{}/v1", self.group()), kind, name, &json!({ "spec": { "size": 1 } }))
    }
}

impl Manifests for Agent {
    fn object(&self, api_version: &str, kind: &str, name: &str, fields: &Value) -> Value {
        let metadata = json!({ "name": name, "namespace": self.namespace() });
        with(&json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata }), fields)
    }

    fn cluster_object(&self, api_version: &str, kind: &str, name: &str, fields: &Value) -> Value {
        let metadata = json!({ "name": format!("{}-{name}", self.cluster_name()) });
        with(&json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata }), fields)
    }

    fn group(&self) -> String {
        format!("{}.test.example", self.cluster_name())
    }
}

pub trait Delivery {
    /// Creates or updates a work, and returns it once `Applied` has this status.
    fn send(&self, work: &str, spec: &Value, applied: &str) -> Value;
    fn deliver(&self, work: &str, spec: &Value) -> Value;
    /// Changes a label on a work, and nothing else.
    fn relabel(&self, work: &str);
    /// Deletes a work and waits until it and its record are gone.
    fn withdraw(&self, work: &str);
    /// Takes a work off the hub without giving the agent its say.
    fn vanish(&self, work: &str);
    fn find(&self, manifest: &Value) -> Option<Value>;
    fn live(&self, manifest: &Value) -> Value;
    fn edit(&self, manifest: &Value, changes: &Value) -> Value;
    fn remove(&self, manifest: &Value);
    /// The works that own the object.
    fn owners(&self, manifest: &Value) -> Vec<String>;
    /// Creates an AppliedManifestWork as another run of an agent would have.
    fn create_record(&self, hub_hash: &str, work: &str, agent_id: &str) -> Value;
    /// The names in a work's AppliedManifestWork.
    fn recorded(&self, work: &str) -> Vec<String>;
    /// Lets the agent do these things to every kind in a group.
    fn allow(&self, group: &str, verbs: &[&str]);
    /// The work half's writes to the managed cluster.
    fn writes(&self) -> Vec<AuditedRequest>;
    /// In the order in which the server got them, once the audit log has `count` of those that are meant.
    fn kinds_written(&self, count: usize, is_meant: fn(&AuditedRequest) -> bool) -> Vec<String> {
        let meant = || self.writes().into_iter().filter(is_meant).collect::<Vec<_>>();
        let mut writes = eventually("the writes are audited", || Some(meant()).filter(|writes| writes.len() >= count));
        writes.sort_by_key(|write| write.time);
        writes.into_iter().map(|write| write.resource).collect()
    }
    /// Returns once the agent has handled a new work, and so has seen all that came before.
    fn catch_up(&self);
    /// Checks for a while that these objects keep their `resourceVersion`.
    fn assert_untouched(&self, objects: &[Value]);
}

impl Delivery for Agent {
    #[track_caller]
    fn send(&self, work: &str, spec: &Value, applied: &str) -> Value {
        if self.work(work).is_some() {
            self.update_work(work, spec);
        } else {
            self.create_work(work, spec);
        }
        self.wait_work_condition(work, "Applied", applied)
    }

    #[track_caller]
    fn deliver(&self, work: &str, spec: &Value) -> Value {
        self.send(work, spec, "True")
    }

    #[track_caller]
    fn relabel(&self, work: &str) {
        self.hub().patch(&self.work_path(work), &labels(&json!({ "retry": "1" })));
    }

    #[track_caller]
    fn withdraw(&self, work: &str) {
        self.delete_work(work);
        eventually("the work is gone", || self.work(work).is_none());
        assert_eq!(self.applied_work(work), None);
    }

    #[track_caller]
    fn vanish(&self, work: &str) {
        self.hub().patch(&self.work_path(work), &finalizers(&[]));
        self.delete_work(work);
    }

    #[track_caller]
    fn find(&self, manifest: &Value) -> Option<Value> {
        self.managed().get(&self.managed().path_of(manifest))
    }

    #[track_caller]
    fn live(&self, manifest: &Value) -> Value {
        self.find(manifest).expect("the object exists")
    }

    #[track_caller]
    fn edit(&self, manifest: &Value, changes: &Value) -> Value {
        self.managed().patch_as("meddler", &self.managed().path_of(manifest), changes)
    }

    #[track_caller]
    fn remove(&self, manifest: &Value) {
        self.managed().delete(&format!("{}?propagationPolicy=Background", self.managed().path_of(manifest)));
    }

    #[track_caller]
    fn owners(&self, manifest: &Value) -> Vec<String> {
        let (live, prefix) = (self.live(manifest), format!("{}-", self.hub_hash()));
        let names = items(&live["metadata"]["ownerReferences"]).iter().map(|owner| text(&owner["name"]));
        names.map(|name| name.trim_start_matches(&prefix).to_owned()).collect()
    }

    #[track_caller]
    fn create_record(&self, hub_hash: &str, work: &str, agent_id: &str) -> Value {
        self.managed().create(&json!({
            "apiVersion": "work.open-cluster-management.io/v1",
            "kind": "AppliedManifestWork",
            "metadata": { "name": format!("{hub_hash}-{work}"), "finalizers": [RECORD_FINALIZER] },
            "spec": { "hubHash": hub_hash, "manifestWorkName": work, "agentID": agent_id },
        }))
    }

    fn recorded(&self, work: &str) -> Vec<String> {
        let record = self.applied_work(work).unwrap_or_default();
        items(&record["status"]["appliedResources"]).iter().map(|entry| text(&entry["name"]).to_owned()).collect()
    }

    #[track_caller]
    fn allow(&self, group: &str, verbs: &[&str]) {
        let rules = json!({ "rules": [{ "apiGroups": [group], "resources": ["*"], "verbs": verbs }] });
        let role = self.managed().apply(&self.cluster_object(RBAC, "ClusterRole", group, &rules));
        let binding = json!({
            "roleRef": { "kind": "ClusterRole", "name": role["metadata"]["name"] },
            "subjects": [{ "kind": "User", "name": self.managed_user() }],
        });
        self.managed().apply(&self.cluster_object(RBAC, "ClusterRoleBinding", group, &binding));
    }

    fn writes(&self) -> Vec<AuditedRequest> {
        let requests = self.managed_requests().into_iter();
        requests.filter(|request| request.is_write() && request.user_agent == "work-agent").collect()
    }

    #[track_caller]
    fn catch_up(&self) {
        self.deliver("marker", &spec(&[&self.settings("marker", "")]));
        self.withdraw("marker");
    }

    #[track_caller]
    fn assert_untouched(&self, objects: &[Value]) {
        consistently(A_WHILE, "the objects stay as they are", || {
            objects.iter().for_each(|object| lab::object::assert_same("an object", &self.live(object), object));
            true
        });
    }
}
