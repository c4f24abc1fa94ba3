//! Clones a holder's mount into running containers. It must stay on one thread, or `setns` is refused.

use std::{
    fs::File,
    os::fd::{AsFd as _, OwnedFd},
    path::{Component, Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use rustix::{
    fs::{CWD, Mode, OFlags, ResolveFlags, fstat, mkdirat, open, openat2},
    io::Errno,
    mount::{MountFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount_remount, move_mount, open_tree, unmount},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};
use tracing::{error, info};

use super::{DISK_PATH, containers};

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

#[derive(clap::Args)]
pub struct Flags {
    /// The container that has the disk
    #[arg(long, value_name = "ID")]
    source: String,
    /// A container that is to get it; may be repeated
    #[arg(long = "container", value_name = "ID", required = true)]
    containers: Vec<String>,
    /// Where they are to get it
    #[arg(long)]
    path: PathBuf,
}

pub fn run(Flags { source, containers, path }: Flags) -> Result<()> {
    let mut parts = path.components();
    let is_plain = parts.next() == Some(Component::RootDir) && parts.all(|part| matches!(part, Component::Normal(_)));
    ensure!(is_plain && path.parent().is_some(), "--path must be an absolute path below /, without `..`");

    // The node's /proc is out of sight once another namespace has been entered.
    let own = File::open("/proc/self/ns/mnt").context("open this process's mounts")?;
    let source = containers::mount_namespace(&source).context("find the holder")?;
    let targets: Vec<_> = containers.iter().map(|id| (id, containers::mount_namespace(id))).collect();
    let mut failures = 0;
    for (container, target) in targets {
        match target.and_then(|target| mount(&own, &source, &target, &path)) {
            Ok(()) => info!(container, path = %path.display(), "the disk is mounted"),
            Err(error) => {
                error!(container, error = format!("{error:#}"), "cannot mount the disk");
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "{failures} of {} containers did not get the disk", containers.len());
    Ok(())
}

fn mount(own: &File, source: &File, target: &File, path: &Path) -> Result<()> {
    enter(source)?;
    let disk = clone_mount(DISK_PATH).context("clone the holder's mount")?;
    enter(target)?;
    let root = open("/", FOLDER, Mode::empty())?;
    let folder = match make_folders(&root, path) {
        Err(Errno::ROFS) => {
            make_folders_in_read_only_root(own, path)?;
            enter(target)?;
            open_inside(&root, path)
        }
        other => other,
    };
    let folder = folder.with_context(|| format!("make the folder {}", path.display()))?;
    let (there, wanted) = (fstat(&folder)?, fstat(&disk)?);
    if (there.st_dev, there.st_ino) != (wanted.st_dev, wanted.st_ino) {
        let by_descriptor = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        move_mount(&disk, "", &folder, "", by_descriptor).context("attach the mount")?;
    }
    Ok(())
}

fn enter(namespace: &File) -> Result<()> {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount)).context("enter a container's mounts")
}

fn clone_mount(path: &str) -> Result<OwnedFd, Errno> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    open_tree(CWD, path, flags)
}

/// The container decides what its links point at, and none may lead out of it: not even `/proc/1/root`.
fn open_inside(root: &OwnedFd, path: &Path) -> Result<OwnedFd, Errno> {
    openat2(root, path, FOLDER, Mode::empty(), ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS)
}

fn make_folders(root: &OwnedFd, path: &Path) -> Result<OwnedFd, Errno> {
    match (open_inside(root, path), path.parent().zip(path.file_name())) {
        (Err(Errno::NOENT), Some((parent, name))) => {
            mkdirat(make_folders(root, parent)?, name, Mode::from_raw_mode(0o755))?;
            open_inside(root, path)
        }
        (opened, _) => opened,
    }
}

/// A runtime makes its mount points before it locks the root. This does the same through a clone that only this
/// process sees, so the container's own mount stays read-only throughout. It ends in `own`.
fn make_folders_in_read_only_root(own: &File, path: &Path) -> Result<()> {
    let root = clone_mount("/").context("clone the container's root")?;
    enter(own)?;
    // Not a `TempDir`, which would empty the container's root if the unmount failed.
    let place = tempfile::tempdir_in("/")?.keep();
    move_mount(&root, "", CWD, &place, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    let made = mount_remount(&place, MountFlags::BIND, "").and_then(|()| make_folders(&root, path));
    unmount(&place, UnmountFlags::DETACH)?;
    made.map(drop).context("make the mount point in a read-only root")
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_cannot_lead_out_of_the_root() {
        let scratch = tempfile::tempdir().unwrap();
        let (root, outside) = (scratch.path().join("root"), scratch.path().join("outside"));
        [&root, &outside].into_iter().for_each(|folder| std::fs::create_dir(folder).unwrap());
        symlink(&outside, root.join("absolute")).unwrap();
        symlink("..", root.join("up")).unwrap();
        let opened = open(&root, FOLDER, Mode::empty()).unwrap();

        assert!(make_folders(&opened, Path::new("/absolute/disk")).is_err());
        make_folders(&opened, Path::new("/up/outside/disk")).unwrap();
        assert!(root.join("outside/disk").is_dir());
        assert_eq!(outside.read_dir().unwrap().count(), 0);
    }
}
