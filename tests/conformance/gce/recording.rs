//! One recorded run, played again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lab::cloud::{Cluster, Plan, balancer_name, ingress_ip, merge};
use lab::gce::{CLUSTER_ID, Gce};
use lab::object::{assert_same, items, name, text};
use lab::{PATIENCE, consistently, eventually, poll};
use regex::{Captures, Regex};
use serde_json::{Value, json};

/// More than a round of the sweep and of the route controller, as the tests set them.
const ROUNDS: Duration = Duration::from_secs(3);

/// What Google adds to a resource, and the recordings lack.
const ADDED_BY_THE_CLOUD: [&str; 6] = ["id", "creationTimestamp", "fingerprint", "status", "users", "size"];

pub struct Recording {
    run: Value,
    /// What differs from run to run, such as a UID: as it was recorded, and as it is now.
    renamed: BTreeMap<String, String>,
}

impl Recording {
    pub fn new(run: Value) -> Self {
        Self { run, renamed: BTreeMap::new() }
    }

    /// Starts on the recorded inputs, and checks that the recorded result follows.
    pub fn replay(&mut self, gce: &mut Gce) {
        self.set_scene(gce);
        let input = self.run["input"].clone();
        items(&input["nodes"]).iter().for_each(|node| self.create(&gce.cluster, node));
        gce.start();
        self.wait_for(gce, &["nodes"]);
        items(&input["services"]).iter().for_each(|service| self.create(&gce.cluster, service));
        self.wait_for(gce, &["nodes", "services", "cloud", "events"]);
    }

    /// Starts on the recorded result, and checks that nothing is written.
    pub fn take_over(&mut self, gce: &mut Gce) {
        self.set_scene(gce);
        let result = self.run["result"].clone();
        items(&result["nodes"]).iter().for_each(|node| self.create(&gce.cluster, node));
        items(&result["services"]).iter().for_each(|service| self.create(&gce.cluster, service));
        let result = self.result();
        // They may name the load balancer, and so the Service's new UID.
        for service in items(&result["services"]) {
            let annotations = json!({"annotations": service["metadata"]["annotations"]});
            gce.cluster.patch_service(name(service), &json!({"metadata": annotations}));
        }
        for (path, resource) in result["cloud"].as_object().unwrap() {
            gce.cloud.put(path, resource);
        }

        Plan::of(&gce.manager, &[]).assert_safe();
        gce.start();
        eventually("it watches the Nodes", || {
            gce.cluster.requests().iter().any(|it| it.is_watch() && it.resource == "nodes")
        });
        for kind in ["routes", "forwardingRules", "firewalls"].into_iter().filter(|it| !gce.cloud.names(it).is_empty())
        {
            eventually(&format!("it has read the {kind} twice"), || gce.cloud.calls.count(&format!("{kind}.*")) >= 2);
        }
        poll(ROUNDS, || !gce.cloud.calls.writes().is_empty());
        assert_eq!((gce.cloud.calls.writes(), gce.cluster.object_writes()), (Vec::new(), Vec::new()));
    }

    /// Deletes every Service and Node, and checks that the cloud ends as the recording began.
    pub fn tear_down(&self, gce: &Gce) {
        let input = &self.run["input"];
        items(&input["services"]).iter().for_each(|service| gce.cluster.remove_service(name(service)));
        items(&input["nodes"]).iter().for_each(|node| gce.cluster.delete_node(name(node)));
        let users = input["cloud"].as_object().unwrap().keys().filter(|path| path.contains("/addresses/"));
        let users: Vec<_> = users.cloned().collect();
        let left = || gce.cloud.resources().into_keys().collect::<Vec<_>>();
        poll(PATIENCE, || left() == users);
        assert_eq!(left(), users);
        consistently(Duration::from_millis(300), "the user's resources stay", || left() == users);
    }

    /// For a recording of steps, which has a result after each.
    pub fn expect(&mut self, result: Value) {
        self.run["result"] = result;
    }

    pub fn set_scene(&self, gce: &mut Gce) {
        let input = &self.run["input"];
        assert_eq!(input["clusterID"], CLUSTER_ID);
        gce.manager.without("--controllers").flags(&items(&input["flags"]).iter().map(text).collect::<Vec<_>>());
        // The fixture has the recordings' network, by name for deckhand and by link for the Go program.
        for (key, value) in text(&input["gce.conf"]).lines().filter_map(|line| line.split_once(" = ")) {
            if !key.ends_with("network-name") {
                gce.conf(key, value);
            }
        }
        for (path, resource) in input["cloud"].as_object().unwrap() {
            gce.cloud.put(path, resource);
        }
    }

    pub fn create(&mut self, cluster: &Cluster, recorded: &Value) {
        let mut object = recorded.clone();
        merge(&mut object, &json!({"metadata": {"uid": null}, "spec": {"clusterIP": null, "clusterIPs": null}}));
        let status = &mut object["status"];
        for condition in status.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten() {
            condition["lastTransitionTime"] = "2026-01-01T00:00:00Z".into();
        }
        let created = cluster.create(&object);
        if object["kind"] == "Service" {
            cluster.patch(&format!("{}/status", cluster.path_of(&created)), &json!({"status": object["status"]}));
        }
        let uid = |object: &Value| text(&object["metadata"]["uid"]).to_owned();
        self.renamed.extend([(uid(recorded), uid(&created)), (balancer_name(recorded), balancer_name(&created))]);
    }

    /// The recorded result in this run's names.
    pub fn result(&self) -> Value {
        if self.renamed.is_empty() {
            return self.run["result"].clone();
        }
        // Each name ends at a character that cannot continue it, so that 10.0.0.1 is not found in 10.0.0.15.
        let names: Vec<_> = self.renamed.keys().map(|name| regex::escape(name)).collect();
        let pattern = Regex::new(&format!("({})([^0-9a-z])", names.join("|"))).unwrap();
        let rename = |found: &Captures| format!("{}{}", self.renamed[&found[1]], &found[2]);
        serde_json::from_str(&pattern.replace_all(&self.run["result"].to_string(), rename)).unwrap()
    }

    /// Takes note of what the program is free to choose: ephemeral addresses, and which Node gets which pod range.
    fn note_choices(&mut self, found: &Value) {
        let (result, input) = (&self.run["result"], &self.run["input"]);
        let pairs = |kind: &'static str| {
            let now = move |recorded: &Value| items(&found[kind]).iter().find(|it| name(it) == name(recorded));
            items(&result[kind]).iter().filter_map(move |recorded| Some((recorded, now(recorded)?)))
        };
        for (recorded, now) in pairs("services").filter(|(recorded, _)| recorded["spec"]["loadBalancerIP"].is_null()) {
            self.renamed.extend(ingress_ip(recorded).zip(ingress_ip(now)).map(|(a, b)| (a.to_owned(), b.to_owned())));
        }
        let ranges =
            |nodes: &Value| items(nodes).iter().map(|it| it["spec"]["podCIDR"].to_string()).collect::<BTreeSet<_>>();
        if !input["flags"].to_string().contains("CloudAllocator") && ranges(&result["nodes"]) == ranges(&found["nodes"])
        {
            for (recorded, now) in pairs("nodes") {
                let ranges = recorded["spec"]["podCIDR"].as_str().zip(now["spec"]["podCIDR"].as_str());
                self.renamed.extend(ranges.map(|(a, b)| (a.to_owned(), b.to_owned())));
            }
        }
    }

    pub fn wait_for(&mut self, gce: &Gce, parts: &[&str]) {
        let mut compare = || {
            let found = observe(gce);
            self.note_choices(&found);
            let only_parts = |state: Value| parts.iter().map(|part| (*part, state[part].clone())).collect::<Value>();
            (only_parts(comparable(found)), only_parts(comparable(self.result())))
        };
        poll(PATIENCE, || Some(compare()).filter(|(found, expected)| found == expected));
        gce.cloud.calls.wait_quiet(Duration::from_millis(300));
        let (found, expected) = compare();
        assert_same("the result", &found, &expected);
    }
}

/// The present state, in the shape of a recording's `result`.
pub fn observe(gce: &Gce) -> Value {
    let events = gce.cluster.event_lines().into_iter().map(|line| line.split(':').next().unwrap().to_owned());
    json!({
        "nodes": gce.cluster.list("/api/v1/nodes"),
        "services": gce.cluster.list("/api/v1/services?fieldSelector=metadata.name!=kubernetes"),
        "events": events.collect::<BTreeSet<_>>(),
        "cloud": gce.cloud.resources(),
    })
}

/// Without what neither program decides, and with lists sorted where their order means nothing.
pub fn comparable(mut state: Value) -> Value {
    for kind in ["nodes", "services"] {
        state[kind] = items(&state[kind]).iter().map(|object| (name(object), essentials(object))).collect();
    }
    for (path, resource) in state["cloud"].as_object_mut().unwrap() {
        let fields = resource.as_object_mut().unwrap();
        fields.retain(|field, _| !ADDED_BY_THE_CLOUD.contains(&field.as_str()));
        if path.contains("/instanceGroups/") {
            fields.retain(|field, _| !field.ends_with("network"));
        }
        // Go limits the shared rule to the address of whichever Service came first. deckhand does not, on purpose.
        if path.ends_with("-node-http-hc") {
            fields.remove("destinationRanges");
        }
        sort_lists(resource);
    }
    sort_lists(&mut state["events"]);
    state
}

fn essentials(object: &Value) -> Value {
    let (metadata, status) = (&object["metadata"], &object["status"]);
    // deckhand words a Service's conditions itself, to name the fix.
    let is_node = object["spec"]["ports"].is_null();
    let verdict = |it: &Value| json!([it["status"], it["reason"], is_node.then_some(&it["message"])]);
    let conditions: Value = items(&status["conditions"]).iter().map(|it| (text(&it["type"]), verdict(it))).collect();
    let finalizers: BTreeSet<_> = items(&metadata["finalizers"]).iter().map(text).collect();
    // Go's patch leaves addresses of one type adjacent. Only the order within a type has a meaning.
    let mut addresses = items(&status["addresses"]).to_vec();
    addresses.sort_by_key(|address| address["type"].to_string());
    let mut spec = object["spec"].clone();
    merge(&mut spec, &json!({"clusterIP": null, "clusterIPs": null}));
    json!({
        "labels": metadata["labels"], "annotations": metadata["annotations"], "finalizers": finalizers,
        "spec": spec, "conditions": conditions, "addresses": addresses, "loadBalancer": status["loadBalancer"],
    })
}

fn sort_lists(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(sort_lists),
        Value::Array(items) => {
            items.iter_mut().for_each(sort_lists);
            items.sort_by_key(Value::to_string);
        }
        _ => {}
    }
}
