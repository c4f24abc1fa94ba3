//! Keeps an extra disk from being mounted over something that a pod already has.

use std::path::Path;

use serde_json::Value;

use crate::runtime::object::items;

/// Why no disk can go to `path`, given the pod's spec and the mount points of its `extra_disks`.
pub fn obstacle(pod: &Value, extra_disks: &[String], path: &str) -> Option<String> {
    let mounts = items(&pod["spec"]["containers"]).flat_map(|container| items(&container["volumeMounts"]));
    let mut taken =
        mounts.filter_map(|mount| mount["mountPath"].as_str()).chain(extra_disks.iter().map(String::as_str));
    let hidden = taken.find(|taken| Path::new(taken).starts_with(path))?;
    Some(format!("a disk at {path} would hide the pod's volume at {hidden}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mount_at_or_below_the_new_path_would_be_hidden() {
        for (taken, is_hidden) in [("/data-1/", true), ("/data-1/logs", true), ("/data-10", false), ("/", false)] {
            let pod = json!({ "spec": { "containers": [{}, { "volumeMounts": [{ "mountPath": taken }] }] } });
            assert_eq!(obstacle(&pod, &[], "/data-1").is_some(), is_hidden, "{taken}");
            assert_eq!(obstacle(&Value::Null, &[taken.into()], "/data-1").is_some(), is_hidden, "{taken}");
        }
    }
}
