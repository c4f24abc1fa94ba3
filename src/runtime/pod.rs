//! What the process can tell about the pod that it runs in.

use std::{env, fs, path::PathBuf};

/// Where the pod's token, the cluster's authority and the namespace's name are mounted.
pub fn service_account_dir() -> PathBuf {
    let moved = env::var_os("DECKHAND_SERVICE_ACCOUNT_DIR").filter(|folder| !folder.is_empty());
    moved.map_or_else(|| "/var/run/secrets/kubernetes.io/serviceaccount".into(), PathBuf::from)
}

/// The pod's namespace, or `None` outside a pod.
pub fn namespace() -> Option<String> {
    let namespace = fs::read_to_string(service_account_dir().join("namespace")).ok()?;
    Some(namespace.trim().to_owned()).filter(|namespace| !namespace.is_empty())
}

/// The pod's name, or the machine's outside a pod.
pub fn host_name() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname").map_or_else(|_| "deckhand".into(), |name| name.trim().into())
}
