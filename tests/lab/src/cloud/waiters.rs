//! Reading, changing and waiting for Nodes, Services and Events. A Service is `NAME`, in `default`, or `NAMESPACE/NAME`.

use http::Method;
use serde_json::{Value, json};

use super::objects::{ready_condition, split};
use super::{Cluster, UNINITIALIZED, has_taint, ingress_ip};
use crate::control_plane::must;
use crate::object::{items, text};
use crate::{ApiError, Observation, PATIENCE, eventually, poll};

impl Cluster {
    pub fn node_path(name: &str) -> String {
        format!("/api/v1/nodes/{name}")
    }

    pub fn service_path(name: &str) -> String {
        let (namespace, name) = split(name);
        format!("/api/v1/namespaces/{namespace}/services/{name}")
    }

    /// Waits for its node ports, which the API server frees only just after the Service that had them has gone.
    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        let is_taken = |error: &anyhow::Error| format!("{error:#}").contains("port is already allocated");
        let attempt = || Some(self.api().create(object)).filter(|reply| !reply.as_ref().is_err_and(is_taken));
        must(eventually("its node ports are free", attempt))
    }

    #[track_caller]
    pub fn node(&self, name: &str) -> Option<Value> {
        self.get(&Self::node_path(name))
    }

    #[track_caller]
    pub fn service(&self, name: &str) -> Option<Value> {
        self.get(&Self::service_path(name))
    }

    #[track_caller]
    pub fn patch_node(&self, name: &str, changes: &Value) -> Value {
        self.patch(&Self::node_path(name), changes)
    }

    #[track_caller]
    pub fn patch_service(&self, name: &str, changes: &Value) -> Value {
        self.patch(&Self::service_path(name), changes)
    }

    /// Sets an annotation, or removes it.
    #[track_caller]
    pub fn annotate_service(&self, name: &str, key: &str, value: Option<&str>) -> Value {
        self.patch_service(name, &json!({"metadata": {"annotations": {key: value}}}))
    }

    #[track_caller]
    pub fn delete_node(&self, name: &str) {
        self.delete(&Self::node_path(name));
    }

    /// Asks for the deletion. [`remove_service`](Self::remove_service) also waits for it.
    #[track_caller]
    pub fn delete_service(&self, name: &str) {
        self.delete(&Self::service_path(name));
    }

    #[track_caller]
    pub fn remove_service(&self, name: &str) {
        self.delete_service(name);
        self.wait_service_gone(name);
    }

    /// Sets `Ready` to `True`, `False` or `Unknown`, and leaves the other conditions.
    #[track_caller]
    pub fn set_ready(&self, node: &str, status: &str) {
        let (path, changes) =
            (Self::node_path(node) + "/status", json!({"status": {"conditions": [ready_condition(status)]}}));
        must(self.api().request(Method::PATCH, &path, "application/strategic-merge-patch+json", Some(&changes)));
    }

    #[track_caller]
    pub fn taint(&self, node: &str, key: &str) {
        self.edit_taints(node, |taints| taints.push(json!({"key": key, "value": "true", "effect": "NoSchedule"})));
    }

    #[track_caller]
    pub fn untaint(&self, node: &str, key: &str) {
        self.edit_taints(node, |taints| taints.retain(|taint| taint["key"] != key));
    }

    /// A patch replaces the whole list, so it must not race with the program's own.
    #[track_caller]
    fn edit_taints(&self, name: &str, edit: impl Fn(&mut Vec<Value>)) {
        must(eventually(&format!("the taints of Node {name} are written"), || {
            let node = self.node(name)?;
            let mut taints = items(&node["spec"]["taints"]).to_vec();
            edit(&mut taints);
            let version = json!({"resourceVersion": node["metadata"]["resourceVersion"]});
            let reply =
                self.api().patch(&Self::node_path(name), &json!({"metadata": version, "spec": {"taints": taints}}));
            Some(reply).filter(|reply| reply.as_ref().err().and_then(ApiError::code_of) != Some(409))
        }));
    }

    /// Waits until `check` holds for the Node, and returns the Node. A failure shows it.
    #[track_caller]
    pub fn wait_node<O: Observation>(&self, name: &str, what: &str, check: impl Fn(&Value) -> O) -> Value {
        self.wait_object(&Self::node_path(name), what, check)
    }

    #[track_caller]
    pub fn wait_service<O: Observation>(&self, name: &str, what: &str, check: impl Fn(&Value) -> O) -> Value {
        self.wait_object(&Self::service_path(name), what, check)
    }

    #[track_caller]
    fn wait_object<O: Observation>(&self, path: &str, what: &str, check: impl Fn(&Value) -> O) -> Value {
        let Some(found) = poll(PATIENCE, || self.get(path).filter(|object| check(object).found().is_some())) else {
            panic!(
                "still not true of {path}: {what}\n{}\n{:#?}",
                self.get(path).unwrap_or_default(),
                self.event_lines()
            )
        };
        found
    }

    /// Waits until the Node has lost the [`UNINITIALIZED`] taint and has an internal address.
    #[track_caller]
    pub fn wait_initialized(&self, node: &str) -> Value {
        self.wait_node(node, "it is initialised", |node| {
            !has_taint(node, UNINITIALIZED)
                && items(&node["status"]["addresses"]).iter().any(|address| address["type"] == "InternalIP")
        })
    }

    #[track_caller]
    pub fn wait_ip(&self, service: &str) -> String {
        let service = self.wait_service(service, "it has an address", |service| ingress_ip(service).is_some());
        ingress_ip(&service).unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn wait_node_gone(&self, name: &str) {
        eventually(&format!("Node {name} is gone"), || self.node(name).is_none());
    }

    #[track_caller]
    pub fn wait_service_gone(&self, name: &str) {
        eventually(&format!("Service {name} is gone"), || self.service(name).is_none());
    }

    /// The core Events about the objects of this name, in any namespace.
    #[track_caller]
    pub fn events(&self, object: &str) -> Vec<Value> {
        self.list(&format!("/api/v1/events?fieldSelector=involvedObject.name={}", split(object).1))
    }

    /// How often an Event with this reason has happened to the object, repeats included.
    #[track_caller]
    pub fn event_count(&self, object: &str, reason: &str) -> u64 {
        let events = self.events(object).into_iter().filter(|event| event["reason"] == reason);
        events.map(|event| event["count"].as_u64().unwrap_or(1)).sum()
    }

    #[track_caller]
    pub fn wait_event(&self, object: &str, reason: &str) -> Value {
        self.wait_event_saying(object, reason, "")
    }

    /// Waits for an Event with this reason whose message contains `words`.
    #[track_caller]
    pub fn wait_event_saying(&self, object: &str, reason: &str, words: &str) -> Value {
        let fits = |event: &Value| event["reason"] == reason && text(&event["message"]).contains(words);
        let Some(found) = poll(PATIENCE, || self.events(object).into_iter().find(fits)) else {
            panic!("{object} never got the Event {reason} with {words:?}; there are {:#?}", self.event_lines())
        };
        found
    }

    /// Every Event, as `kind name type reason: message`.
    #[track_caller]
    pub fn event_lines(&self) -> Vec<String> {
        let line = |event: &Value| {
            let about = &event["involvedObject"];
            let words = [&about["kind"], &about["name"], &event["type"], &event["reason"]].map(text);
            format!("{}: {}", words.join(" "), text(&event["message"]))
        };
        self.list("/api/v1/events").iter().map(line).collect()
    }
}
