//! The command-line argument that names a program to run.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use rustix::fs::{Access, access};

/// A value parser, so that a mistyped path is refused before any cluster starts.
pub fn program(path: &str) -> Result<PathBuf> {
    let path = PathBuf::from(path);
    ensure!(path.is_file(), "there is no such file");
    ensure!(access(&path, Access::EXEC_OK).is_ok(), "it is not executable");
    Ok(path)
}
