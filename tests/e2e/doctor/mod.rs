//! `deckhand doctor`. Each scenario starts with every check passing, or ends so, and breaks them in turn.

mod agent;
mod alibaba;
mod cluster;
mod disk_config;
mod gce;
mod klusterlet;
mod node_servant;

use std::{
    process::Output,
    time::{Duration, SystemTime},
};

use http::Response;
use lab::{
    ControlPlane, Credential, Identity, Kubeconfig, Stub, Subject,
    cloud::{Manager, Server, text_reply},
    object::{items, text},
    poll,
};
use serde_json::{Value, json};

/// The machine may be busy.
const DOCTOR: [&str; 4] = ["doctor", "-o", "json", "--timeout=60s"];
const DAY: Duration = Duration::from_hours(24);
const LONG_AGO: &str = "Mon, 01 Jan 2001 00:00:00 GMT";

struct Checks(Value);

fn examine(manager: &Manager) -> Checks {
    Checks::of(&manager.run_under(&DOCTOR))
}

/// For a change that the server takes a moment to act on, such as one to RBAC.
#[track_caller]
fn once(check: &str, status: &str, examine: impl Fn() -> Checks) -> Checks {
    once_saying(check, status, "", examine)
}

#[track_caller]
fn once_saying(check: &str, status: &str, words: &str, examine: impl Fn() -> Checks) -> Checks {
    let reached = || Some(examine()).filter(|checks| checks.says(check, status, words));
    poll(Duration::from_secs(30), reached).unwrap_or_else(examine)
}

impl Checks {
    /// Holds every run to the rules for the exit code and for fixes.
    #[track_caller]
    fn of(output: &Output) -> Self {
        let report = serde_json::from_slice(&output.stdout);
        let checks = Self(report.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr))));
        let failed: Vec<_> = checks.all().filter(|check| check["status"] == "failed").collect();
        assert_eq!(output.status.code(), Some((!failed.is_empty()).into()), "{:#}", checks.0);
        assert_eq!(checks.0["healthy"], failed.is_empty());
        assert!(failed.iter().all(|check| !text(&check["fix"]).is_empty()), "{:#}", checks.0);
        checks
    }

    fn all(&self) -> impl Iterator<Item = &Value> {
        items(&self.0["checks"]).iter()
    }

    fn find(&self, name: &str) -> Option<&Value> {
        self.all().find(|check| check["name"] == name)
    }

    /// `words` are in its detail or its fix.
    fn says(&self, name: &str, status: &str, words: &str) -> bool {
        let check = self.find(name).filter(|check| check["status"] == status);
        check.is_some_and(|check| format!("{} {}", text(&check["detail"]), text(&check["fix"])).contains(words))
    }

    #[track_caller]
    fn has(&self, name: &str, status: &str, words: &str) -> &Self {
        assert!(self.says(name, status, words), "{name} should be {status}, saying {words:?}: {:#}", self.0);
        self
    }

    /// These are all the checks, in their order.
    #[track_caller]
    fn all_pass(&self, names: &str) -> &Self {
        assert!(self.all().all(|check| check["status"] == "ok"), "{:#}", self.0);
        let found: Vec<_> = self.all().map(|check| text(&check["name"])).collect();
        assert_eq!(found, names.split_whitespace().collect::<Vec<_>>());
        self
    }

    #[track_caller]
    fn none_fails(&self) -> &Self {
        assert_eq!(self.0["healthy"], true, "{:#}", self.0);
        self
    }

    #[track_caller]
    fn hides(&self, secret: &str) -> &Self {
        assert!(!self.0.to_string().contains(secret));
        self
    }
}

/// Takes a resource out of every rule of a ClusterRole.
fn withdraw(cluster: &ControlPlane, role: &str, resource: &str) {
    let path = format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/{role}");
    let mut rules = cluster.get(&path).unwrap()["rules"].take();
    rules.as_array_mut().unwrap().retain_mut(|rule| {
        let resources = rule["resources"].as_array_mut().unwrap();
        resources.retain(|listed| listed != resource);
        !resources.is_empty()
    });
    cluster.patch(&path, &json!({"rules": rules}));
}

fn expired_certificate(cluster: &ControlPlane, subject: &Subject) -> Identity {
    let now = SystemTime::now();
    cluster.issue_certificate(subject, now - 2 * DAY..now - DAY)
}

/// Stands in for an API server whose clock is years behind. It serves Klusterlets, and nobody can read its lists.
fn cluster_in_the_past() -> (Stub, Kubeconfig) {
    let body = json!({"gitVersion": "v1.34.0", "resources": [{"name": "klusterlets"}], "items": 1}).to_string();
    let stub = Stub::start(move |_| Response::builder().header("date", LONG_AGO).body(body.clone()).unwrap()).unwrap();
    let (server, authority) = (stub.url().into(), stub.authority().into());
    (stub, Kubeconfig { name: "past".into(), server, authority, credential: Credential::Token("any".into()) })
}

/// Breaks the checks `NAME`, `NAME-certificates` and `NAME-clock` of each name, by the kubeconfig that `examine` gets.
#[track_caller]
fn break_connections(cluster: &ControlPlane, names: &[&str], mut examine: impl FnMut(String) -> Checks) {
    let expired = Credential::Certificate(expired_certificate(cluster, &Subject::new("anybody", &[])));
    let (_stub, past) = cluster_in_the_past();
    let [expired, past] = [cluster.kubeconfig(expired), past].map(|kubeconfig| examine(kubeconfig.to_yaml()));
    for name in names {
        expired.has(name, "failed", "renew").has(&format!("{name}-certificates"), "failed", "expired");
        past.has(&format!("{name}-clock"), "failed", "ahead of the server's");
    }
}

/// Stands in for a cloud whose clock is years behind.
fn cloud_in_the_past() -> Server {
    let answer = |_| async {
        let mut reply = text_reply(404, "");
        reply.headers_mut().insert("date", LONG_AGO.parse().unwrap());
        Some(reply)
    };
    Server::start(answer).unwrap()
}
