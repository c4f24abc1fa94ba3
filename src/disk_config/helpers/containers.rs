//! Finds a container among the node's processes by its control group, which needs no runtime's socket.

use std::{
    fs::{self, File},
    io,
    os::{fd::OwnedFd, unix::fs::MetadataExt as _},
};

use anyhow::{Context as _, Result, ensure};
use rustix::fs::{Mode, OFlags, openat};

/// The mount namespace of the container's oldest process.
pub fn mount_namespace(id: &str) -> Result<File> {
    let processes = fs::read_dir("/proc").context("list the node's processes")?.flatten();
    let numbered = processes.filter(|entry| entry.file_name().to_str().is_some_and(|name| name.parse::<u32>().is_ok()));
    // Each is read through one open folder, which never comes to mean another process with the same number.
    let members = numbered.filter_map(|entry| {
        let process = OwnedFd::from(File::open(entry.path()).ok()?);
        let open = |name| openat(&process, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok().map(File::from);
        let read = |name| io::read_to_string(open(name)?).ok();
        read("cgroup").filter(|groups| is_in_container(groups, id))?;
        Some((start_time(&read("stat")?)?, open("ns/mnt")?))
    });
    let (_, namespace) =
        members.min_by_key(|(started, _)| *started).with_context(|| format!("no process is in {id}"))?;
    let nodes =
        fs::metadata("/proc/1/ns/mnt").context("look at the node's mounts: this needs hostPID and privilege")?;
    ensure!(namespace.metadata()?.ino() != nodes.ino(), "container {id} has the node's own mounts");
    Ok(namespace)
}

/// CRI-O's monitor has a group with the same ID, and runs outside the container.
fn is_in_container(groups: &str, id: &str) -> bool {
    let names = groups.lines().flat_map(|line| line.split('/').skip(1)).filter(|name| !name.contains("conmon"));
    !id.is_empty()
        && names.filter_map(|name| name.trim_end_matches(".scope").rsplit(['-', ':']).next()).any(|last| last == id)
}

/// Field 22. The second is the program's name in parentheses, which may hold anything.
fn start_time(stat: &str) -> Option<u64> {
    stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runtimes_group_is_known_by_the_whole_id() {
        for (groups, expected) in [
            ("9:name=systemd:/\n4:memory:/kubepods/besteffort/pod1/abc123\n", true),
            ("0::/../../kubepods-pod1.slice/cri-containerd-abc123.scope", true),
            ("0::/system.slice/kubepods-pod1.slice:cri-containerd:abc123", true),
            ("0::/kubepods.slice/crio-abc123.scope/container", true),
            ("0::/kubepods.slice/docker-abc123.scope", true),
            ("0::/kubepods.slice/crio-conmon-abc123.scope", false),
            ("0::/kubepods/pod1/abc1234", false),
        ] {
            assert_eq!(is_in_container(groups, "abc123"), expected, "{groups}");
        }
        assert!(!is_in_container("0::/", ""));
    }

    #[test]
    fn a_start_time_is_found_whatever_the_program_is_called() {
        assert_eq!(start_time("7 (a) b) S 1 7 7 0 -1 4194304 90 0 0 0 310 45 0 0 20 0 1 0 4242 99"), Some(4242));
    }
}
