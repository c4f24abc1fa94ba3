//! `deckhand disk-config`, called by a real API server, with pods placed by the real scheduler.

mod admission;
mod certificates;
mod claims;
mod extra_disks;
mod plan;
mod process;
mod scaling;
mod scheduling;
mod validation;

use std::{
    ops::Deref,
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError},
    thread,
};

use lab::{
    disk::{Cluster, Installation, Rights, Tenant, claims_of},
    eventually,
    object::name,
};
use serde_json::{Value, json};

use crate::BINARY;

const EBS: &str = "ebs.csi.aws.com";
const QUICK_ROUNDS: &str = "--scaling-period=1s";

/// One process, with the usual settings, serves every test that needs no other.
static SHARED: LazyLock<(Arc<Cluster>, Installation)> = LazyLock::new(|| {
    let cluster = Arc::new(Cluster::start().unwrap());
    let mut installation = Installation::new(&cluster, BINARY, Rights::All).unwrap();
    installation.flags(&[QUICK_ROUNDS, "--leader-elect", "--helper-image=registry.example/deckhand:test"]);
    installation.up();
    (cluster, installation)
});

/// A tenant of the shared cluster. If its test fails, the lines of the log that name it are printed.
struct Guest(Tenant);

fn guest(name: &str) -> Guest {
    Guest(Tenant::new(&SHARED.0, name))
}

impl Deref for Guest {
    type Target = Tenant;

    fn deref(&self) -> &Tenant {
        &self.0
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if thread::panicking() {
            SHARED.1.log().lines().filter(|line| line.contains(&self.name)).for_each(|line| eprintln!("{line}"));
        }
    }
}

/// A second cluster, for one test at a time, with an installation that has not been started.
struct Alone {
    deckhand: Installation,
    tenant: Tenant,
    _turn: MutexGuard<'static, Arc<Cluster>>,
}

fn alone(name: &str, rights: Rights) -> Alone {
    static SPARE: LazyLock<Mutex<Arc<Cluster>>> = LazyLock::new(|| Mutex::new(Arc::new(Cluster::start().unwrap())));
    let cluster = SPARE.lock().unwrap_or_else(PoisonError::into_inner);
    let mut deckhand = Installation::new(&cluster, BINARY, rights).unwrap();
    deckhand.flag(QUICK_ROUNDS);
    Alone { deckhand, tenant: Tenant::new(&cluster, name), _turn: cluster }
}

/// Disks of 1Gi that step by 1Gi, with the shortest cool-down.
fn growing_to(size: &str, disks: u8) -> Value {
    json!({"policy": {"maximumCapacityOfDisk": size, "maximumNumberOfDisks": disks, "coolDown": "10s"}})
}

/// What the DaemonSet controller puts on a pod. The owner has to exist, or the garbage collector takes the pod.
fn of_a_daemon_set(tenant: &Tenant, node: &str) -> Value {
    let template =
        json!({"metadata": {"labels": {"app": "db"}}, "spec": {"containers": [{"name": "app", "image": "db"}]}});
    let owner = tenant.cluster.apply(&json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"namespace": tenant.name, "name": "db"},
        "spec": {"selector": {"matchLabels": {"app": "db"}}, "template": template},
    }));
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "db", "uid": owner["metadata"]["uid"]});
    let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    json!({"metadata": {"ownerReferences": [owner]}, "spec": {"affinity": affinity}})
}

/// Runs a pod, and gives its first claim.
#[track_caller]
fn run_with_disk(tenant: &Tenant, pod: &str) -> String {
    claims_of(&tenant.run(pod, &json!({}))).remove(0)
}

#[track_caller]
fn wait_extra(tenant: &Tenant, first: &str) -> String {
    let extras = format!("persistentvolumeclaims?labelSelector=discoblocks-parent%3D{first}");
    eventually("there is an extra claim", || tenant.list(&extras).first().map(|claim| name(claim).to_owned()))
}

#[track_caller]
fn assert_refused(outcome: anyhow::Result<Value>, words: &str) {
    let refusal = format!("{:#}", outcome.expect_err(words));
    assert!(refusal.contains("denied the request") && refusal.contains(words), "{refusal}");
}

/// The name that Discoblocks makes of three parts.
fn hashed(parts: [&str; 3]) -> String {
    let [a, b, c] = parts.map(fnv);
    format!("discoblocks-{a}-{b}-{c}")
}

fn fnv(text: &str) -> u32 {
    text.bytes().fold(2_166_136_261, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(16_777_619))
}
