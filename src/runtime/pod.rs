//! What the process can tell about the pod that it runs in.

use std::fs;

pub const SERVICE_ACCOUNT_DIR: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The pod's namespace, or `None` outside a pod.
pub fn namespace() -> Option<String> {
    let namespace = fs::read_to_string(format!("{SERVICE_ACCOUNT_DIR}/namespace")).ok()?;
    Some(namespace.trim().to_owned()).filter(|namespace| !namespace.is_empty())
}

/// The pod's name, or the machine's outside a pod.
pub fn host_name() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname").map_or_else(|_| "deckhand".into(), |name| name.trim().into())
}
