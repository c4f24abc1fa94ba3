//! Reads files, and notices changes by reading again, which survives the symlink swaps of Secret volumes.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

pub const POLL_PERIOD: Duration = Duration::from_secs(5);

/// Reads UTF-8, or the UTF-16 that PowerShell's `>` writes, without its byte order mark.
pub fn read_text(path: &Path) -> io::Result<String> {
    decode(File::open(path)?)
}

/// [`read_text`], for a file that came some other way.
pub fn decode(bytes: impl io::Read) -> io::Result<String> {
    io::read_to_string(encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes))
}

/// The content of some files at one moment. A missing file counts as empty.
pub struct Snapshot(Vec<(PathBuf, Vec<u8>)>);

impl Snapshot {
    pub fn take(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        Self(paths.into_iter().map(|path| (path.clone(), read(&path))).collect())
    }

    /// Waits until a file's content differs, and names that file.
    pub async fn changed(&mut self) -> PathBuf {
        if self.0.is_empty() {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(POLL_PERIOD).await;
            let mut changed = None;
            for (path, before) in &mut self.0 {
                let now = read(path);
                if std::mem::replace(before, now) != *before {
                    changed = Some(path.clone());
                }
            }
            if let Some(path) = changed {
                return path;
            }
        }
    }
}

fn read(path: &Path) -> Vec<u8> {
    fs::read(path).unwrap_or_default()
}
