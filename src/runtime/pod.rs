//! What the process can tell about the pod that it runs in.

use std::{
    env, fs,
    path::{Component, Path, PathBuf},
};

/// Names the folder that holds a copy of another pod's mounts, for a process that runs with that pod's flags.
pub const COPY_VARIABLE: &str = "DECKHAND_WORKLOAD_ROOT";
pub const ACCOUNT_DIR_VARIABLE: &str = "DECKHAND_SERVICE_ACCOUNT_DIR";

pub fn copy() -> Option<PathBuf> {
    env::var_os(COPY_VARIABLE).filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

/// Where the file is that the pod has at `path`.
pub fn path(path: impl AsRef<Path>) -> PathBuf {
    copy().map_or_else(|| path.as_ref().into(), |root| beneath(&root, path.as_ref()))
}

/// `path` as a process sees it whose `/` is `root`: no `..` leads out.
pub fn beneath(root: &Path, path: &Path) -> PathBuf {
    let mut inside = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => inside.push(name),
            Component::ParentDir => drop(inside.pop()),
            _ => {}
        }
    }
    root.join(inside)
}

/// Where the pod's token, the cluster's authority and the namespace's name are mounted.
pub fn service_account_dir() -> PathBuf {
    let moved = env::var_os(ACCOUNT_DIR_VARIABLE).filter(|folder| !folder.is_empty());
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
