//! Applies the steps of a recorded scenario, and describes the outcome as the recording does.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use lab::alibaba::Alibaba;
use lab::cloud::{Plan, UNINITIALIZED, balancer_name, has_taint, merge};
use lab::object::{assert_same, condition, conditions, items, name, text};
use lab::{AuditedRequest, PATIENCE, eventually, poll};
use serde_json::{Value, json};

const QUIET: Duration = Duration::from_millis(1500);
const FAILED: &str = "SyncLoadBalancerFailed";
const NODES: &str = "/api/v1/nodes";
const SERVICES: &str = "/api/v1/namespaces/default/services?fieldSelector=metadata.name!=kubernetes";

pub struct Replay {
    lab: Alibaba,
    /// The default name of each Service.
    names: BTreeMap<String, String>,
    /// The account as its owner had it before the program started.
    untouched: Option<Value>,
    /// How many warnings each Service had before the present step.
    warnings: BTreeMap<String, u64>,
}

impl Replay {
    pub fn new(mut lab: Alibaba, scenario: &Value) -> Self {
        lab.manager.without("--configure-cloud-routes").without("--node-event-aggregation-wait-seconds");
        lab.manager.flag("--cluster-cidr=172.20.0.0/14").flags(&texts(&scenario["flags"]));
        lab.config(&scenario["cloud_config"]);
        if scenario["credentials"] != "cloud-config" {
            lab.config_key(None);
        }
        if scenario["credentials"] == "environment" {
            let key = lab.cloud.issue_key(None);
            lab.manager.env("ACCESS_KEY_ID", key.id).env("ACCESS_KEY_SECRET", key.secret);
        }
        let options = &scenario["cloud_options"];
        texts(&options["tables"]).into_iter().for_each(|table| lab.cloud.account().add_route_table(table));
        if let Some(seconds) = options["provision_s"].as_f64() {
            lab.cloud.account().timing.provisioning = Duration::from_secs_f64(seconds);
        }
        Self { lab, names: BTreeMap::new(), untouched: None, warnings: BTreeMap::new() }
    }

    pub fn apply(&mut self, step: &Value) {
        let (cloud, cluster) = (&self.lab.cloud, &self.lab.cluster);
        self.warnings =
            self.names.keys().map(|service| (service.clone(), cluster.event_count(service, FAILED))).collect();
        for instance in items(&step["instances"]) {
            cloud.account().add_instance(serde_json::from_value(instance.clone()).unwrap());
        }
        for interface in items(&step["enis"]) {
            cloud.account().add_interface(serde_json::from_value(interface.clone()).unwrap());
        }
        for call in items(&step["console"]) {
            cloud.console(text(&call[0]), &call[1]);
        }
        for (action, code) in step["fail_once"].as_object().into_iter().flatten() {
            cloud.calls.on(action).fail(400, text(code));
        }
        for object in items(&step["create"]) {
            let created = cluster.create(object);
            if object["kind"] == "Service" {
                self.names.insert(name(object).to_owned(), balancer_name(&created));
            } else if let ("Pod", Some(status)) = (text(&object["kind"]), object.get("status")) {
                cluster.patch(&format!("{}/status", cluster.path_of(object)), &json!({"status": status}));
            }
        }
        for (path, changes) in step["patch"].as_object().into_iter().flatten() {
            cluster.patch(path, changes);
        }
        texts(&step["delete"]).into_iter().for_each(|path| cluster.delete(path));
        if self.untouched.is_none() {
            self.untouched = Some(cloud.state());
            self.lab.start();
        }
    }

    pub fn reaches_result(&self, step: &Value) {
        let has_warned = |service: &str| {
            self.lab.cluster.event_count(service, FAILED) > self.warnings.get(service).copied().unwrap_or(0)
        };
        let warns = texts(&step["warns"]);
        poll(PATIENCE, || self.result() == self.expected(step) && warns.iter().all(|service| has_warned(service)));
        self.wait_idle();
        self.assert_result(step);
        // A fault that the step injects may be reported too.
        // So may one that was failing before this step, and is tried again.
        let counts =
            |service: &str| warns.contains(&service) || self.warnings.get(service).is_none_or(|count| *count == 0);
        let warned: Vec<_> = self.names.keys().filter(|service| counts(service) && has_warned(service)).collect();
        let is_as_recorded = warned == warns || step.get("fail_once").is_some();
        assert!(is_as_recorded, "{}: {warns:?} should warn: {:#?}", step["step"], self.lab.cluster.event_lines());
    }

    /// The state is the recorded one, so to the new process it is the Go program's.
    pub fn takes_over_without_a_write(&mut self, step: &Value) {
        Plan::of(&self.lab.manager, &[]).assert_safe();
        self.lab.restart();
        let Alibaba { cloud, cluster, .. } = &self.lab;
        eventually("it watches the cluster", || cluster.requests().iter().any(AuditedRequest::is_watch));
        if step["result"]["cloud"] != json!({}) {
            eventually("it reads the cloud", || cloud.calls.count("*") > cloud.calls.count("metadata:*"));
        }
        self.wait_idle();
        assert_eq!((cloud.calls.writes(), cluster.object_writes()), (vec![], vec![]), "restart after {}", step["step"]);
        self.assert_result(step);
    }

    pub fn leaks_nothing(&self) {
        let Alibaba { cloud, cluster, .. } = &self.lab;
        cluster.list(SERVICES).iter().for_each(|service| cluster.remove_service(name(service)));
        cluster.list(NODES).iter().for_each(|node| cluster.delete_node(name(node)));
        let untouched = without_lasting_marks(self.untouched.clone().unwrap());
        poll(PATIENCE, || without_lasting_marks(cloud.state()) == untouched);
        assert_same("the emptied account", &without_lasting_marks(cloud.state()), &untouched);
    }

    fn assert_result(&self, step: &Value) {
        assert_same(&format!("the result of {}", step["step"]), &self.result(), &self.expected(step));
    }

    /// Waits until the cloud has had no call for a while, not even a read.
    fn wait_idle(&self) {
        let start = Instant::now();
        let last_call = || self.lab.cloud.calls.all().last().map_or(start, |call| call.time.max(start));
        eventually("the calls stop", || last_call().elapsed() > QUIET);
    }

    /// The recorded result, with this run's names, ids and addresses.
    fn expected(&self, step: &Value) -> Value {
        let mut result = step["result"].to_string();
        let mut account = self.lab.cloud.account();
        for (service, name) in &self.names {
            let id = account.balancer_tagged("kubernetes.do.not.delete", name).unwrap_or_default();
            let filter = json!({"LoadBalancerId": id, "SecurityGroupName": format!("k8s-nlb-{name}")});
            let mut read = |action, path| {
                let reply = account.console(action, &filter).unwrap_or_default();
                reply.pointer(path).map(text).unwrap_or_default().to_owned()
            };
            let values = [
                ("address", read("slb:DescribeLoadBalancerAttribute", "/Address")),
                ("dns", read("nlb:GetLoadBalancerAttribute", "/DNSName")),
                ("sg", read("ecs:DescribeSecurityGroups", "/SecurityGroups/SecurityGroup/0/SecurityGroupId")),
                ("name", name.clone()),
                ("id", id),
            ];
            for (kind, value) in values {
                result = result.replace(&format!("${{{kind}:{service}}}"), &value);
            }
        }
        serde_json::from_str(&result).unwrap()
    }

    fn result(&self) -> Value {
        let section = |path, describe: fn(&Value) -> Value| -> Value {
            let objects = self.lab.cluster.list(path);
            objects.iter().map(|object| (name(object), describe(object))).filter(|(_, own)| *own != json!([])).collect()
        };
        let sections = [
            ("nodes", section(NODES, describe_node)),
            ("services", section(SERVICES, describe_service)),
            ("readiness_gates", section("/api/v1/pods", describe_gates)),
        ];
        let kubernetes: Value = sections.into_iter().filter(|(_, section)| *section != json!({})).collect();
        json!({"cloud": self.lab.cloud.state(), "kubernetes": kubernetes})
    }
}

fn texts(list: &Value) -> Vec<&str> {
    items(list).iter().map(text).collect()
}

fn words(object: &Value, fields: &[&str]) -> String {
    fields.iter().map(|field| text(&object[field])).collect::<Vec<_>>().join(" ")
}

fn describe_node(node: &Value) -> Value {
    let addresses = items(&node["status"]["addresses"]).iter().map(|address| words(address, &["type", "address"]));
    json!({
        "providerID": node["spec"]["providerID"],
        "labels": node["metadata"]["labels"],
        "uninitialized": has_taint(node, UNINITIALIZED),
        "addresses": addresses.collect::<Value>(),
        "NetworkUnavailable": condition(node, "NetworkUnavailable").map(|found| words(found, &["status", "reason"])),
    })
}

fn describe_service(service: &Value) -> Value {
    json!({
        "finalizers": items(&service["metadata"]["finalizers"]),
        "labels": service["metadata"]["labels"].as_object().cloned().unwrap_or_default(),
        "ingress": items(&service["status"]["loadBalancer"]["ingress"]),
    })
}

fn describe_gates(pod: &Value) -> Value {
    let gates = conditions(pod).iter().filter(|condition| text(&condition["type"]).starts_with("service.readiness."));
    gates.map(|gate| words(gate, &["type", "status", "reason"])).collect()
}

/// Two changes are meant to outlast the cluster: the source check that is off, and the tag on a reused CLB.
fn without_lasting_marks(mut state: Value) -> Value {
    merge(&mut state, &json!({"source_dest_check_on": null}));
    for clb in state.get_mut("clb").and_then(Value::as_object_mut).into_iter().flat_map(|all| all.values_mut()) {
        merge(clb, &json!({"tags": {"kubernetes.reused.by.user": null}}));
    }
    state
}
