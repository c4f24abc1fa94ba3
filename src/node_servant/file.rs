//! Bounded reads and atomic writes, in a folder where the kubelet runs every file that it can see.

use std::{
    fs::{File, Permissions},
    io::{Read as _, Write as _},
    os::unix::fs::{MetadataExt as _, PermissionsExt as _, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, anyhow, ensure};
use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fsetxattr};
use tempfile::NamedTempFile;

/// The kubelet reads no more than this of a manifest.
const MAX_MIB: usize = 10;
/// Linux's limit both for one extended attribute and for the list of their names.
const MAX_XATTR_BYTES: usize = 64 << 10;

/// A regular file, and what it held when it was read.
pub struct Snapshot {
    /// Free of symlinks, so that a replacement changes the target and leaves the link.
    path: PathBuf,
    file: File,
    bytes: Vec<u8>,
}

impl Snapshot {
    pub fn read(path: &Path) -> Result<Self> {
        let path = path.canonicalize()?;
        // Opening a named pipe would wait for ever.
        ensure!(path.is_file(), "it is not a regular file");
        let file = File::open(&path)?;
        let mut bytes = Vec::new();
        (&file).take((MAX_MIB << 20) as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= MAX_MIB << 20, "it is larger than {MAX_MIB} MiB, which the kubelet would not load");
        Ok(Self { path, file, bytes })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn text(&self) -> Result<&str> {
        str::from_utf8(&self.bytes).map_err(|error| {
            let line = self.bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            anyhow!("line {line}: not UTF-8: save the file as UTF-8")
        })
    }

    pub fn is_at(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|path| path == self.path)
    }

    /// Writes the file's successor beside it, with the same owner, mode and extended attributes.
    pub fn stage_replacement(&self, bytes: &[u8]) -> Result<Staged> {
        let staged = Staged::private(&self.path, bytes)?;
        let (old, new) = (self.file.metadata()?, staged.file.as_file());
        // The owner goes first, because a change of owner clears mode bits.
        fchown(new, Some(old.uid()), Some(old.gid()))
            .with_context(|| format!("cannot keep the owner {}:{}: run as root", old.uid(), old.gid()))?;
        if let Err(error) = copy_extended_attributes(&self.file, new) {
            tracing::warn!(%error, file = %self.path.display(), "cannot keep every extended attribute");
        }
        new.set_permissions(old.permissions()).context("cannot keep the mode")?;
        Ok(staged)
    }

    /// Swaps the successor in, unless that would undo a write that came after the read.
    pub fn replace_with(&self, staged: Staged) -> Result<()> {
        ensure!(Self::read(&self.path)?.bytes == self.bytes, "another program has just changed it: run again");
        staged.commit()
    }
}

/// A complete file under a hidden name. Dropping it removes it.
pub struct Staged {
    file: NamedTempFile,
    folder: PathBuf,
    destination: PathBuf,
}

impl Staged {
    /// Only its owner can read it.
    pub fn private(destination: &Path, bytes: &[u8]) -> Result<Self> {
        let folder = destination.parent().context("it is in no folder")?;
        let write = || {
            // Without the dot, the kubelet would start a second API server from this file.
            let mut file = tempfile::Builder::new().prefix(".deckhand-").tempfile_in(folder)?;
            file.as_file().set_permissions(Permissions::from_mode(0o600))?;
            file.write_all(bytes).map(|()| file)
        };
        let file = write().with_context(|| format!("cannot write in {}", folder.display()))?;
        Ok(Self { file, folder: folder.to_owned(), destination: destination.to_owned() })
    }

    /// One rename, which replaces a symlink at the destination and never follows it.
    pub fn commit(self) -> Result<()> {
        self.file.as_file().sync_all().context("cannot flush the new file to disk")?;
        self.file.persist(&self.destination).map_err(|failed| failed.error).context("cannot rename the new file")?;
        File::open(&self.folder)
            .and_then(|folder| folder.sync_all())
            .context("the new file is in place, but its folder could not be flushed to disk")
    }
}

/// These hold the security label and the access control list. One that fails does not stop the others.
fn copy_extended_attributes(from: &File, to: &File) -> rustix::io::Result<()> {
    let (mut names, mut value) = (vec![0; MAX_XATTR_BYTES], vec![0; MAX_XATTR_BYTES]);
    let length = match flistxattr(from, &mut names[..]) {
        Err(rustix::io::Errno::NOTSUP) => 0,
        listed => listed?,
    };
    let mut outcome = Ok(());
    for name in names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let read = fgetxattr(from, name, &mut value[..]);
        outcome = outcome.and(read.and_then(|length| fsetxattr(to, name, &value[..length], XattrFlags::empty())));
    }
    outcome
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_write_that_came_after_the_read_is_not_undone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("pod.yaml");
        fs::write(&path, "old").unwrap();
        let snapshot = Snapshot::read(&path).unwrap();
        let staged = snapshot.stage_replacement(b"ours").unwrap();

        fs::write(&path, "theirs").unwrap();

        assert!(snapshot.replace_with(staged).unwrap_err().to_string().contains("run again"));
        assert_eq!(fs::read_to_string(&path).unwrap(), "theirs");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}
