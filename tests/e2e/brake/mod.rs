//! The deletion brake on the clouds' Nodes, routes and backends. The one on evictions is tested with the works.

mod alibaba;
mod gce;

use std::time::Duration;

use lab::{ControlPlane, Sandbox, Tool, eventually, object::text};

/// Long enough for a loop to have come round.
pub const A_WHILE: Duration = Duration::from_secs(3);

/// One brake, as its user sees it.
pub struct Brake {
    namespace: String,
    lease: String,
}

impl Brake {
    pub fn new(namespace: &str, lease: &str) -> Self {
        Self { namespace: namespace.into(), lease: lease.into() }
    }

    pub fn path(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/{}", self.namespace, self.lease)
    }

    /// What its Lease says is held.
    #[track_caller]
    pub fn note(&self, cluster: &ControlPlane) -> Option<String> {
        cluster.get(&self.path())?["metadata"]["annotations"]["deckhand.io/brake"].as_str().map(String::from)
    }

    /// Waits until the Lease says that this many are held and an Event names the same release, and returns that.
    #[track_caller]
    pub fn wait_held(&self, cluster: &ControlPlane, count: usize) -> String {
        let events = format!("/api/v1/namespaces/{}/events?fieldSelector=reason=DeletionsHeld", self.namespace);
        eventually(&format!("{} holds {count}", self.lease), || {
            let note = self.note(cluster).filter(|note| note.contains(&format!("deletion of {count} ")))?;
            let command = note.split_once("run: ")?.1;
            let says_it = cluster.list(&events).iter().any(|event| text(&event["message"]).ends_with(command));
            says_it.then(|| command.to_owned())
        })
    }

    #[track_caller]
    pub fn wait_free(&self, cluster: &ControlPlane) {
        eventually(&format!("{} holds nothing", self.lease), || self.note(cluster).is_none());
    }
}

/// Runs a release just as the Event spells it.
#[track_caller]
pub fn release(cluster: &ControlPlane, command: &str) {
    let (sandbox, words) = (Sandbox::new().unwrap(), command.strip_prefix("kubectl ").unwrap().split(' '));
    let mut kubectl = sandbox.command(&Tool::Kubectl.path().unwrap()).unwrap();
    let output = kubectl.arg("--kubeconfig").arg(cluster.admin_kubeconfig_path()).args(words).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
