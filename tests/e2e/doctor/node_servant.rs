use std::{
    fs::{self, Permissions},
    os::unix::{fs::PermissionsExt as _, process::CommandExt as _},
    process::Command,
};

use super::{Checks, DOCTOR};
use crate::BINARY;

const POD: &str = "\
apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver}
spec:
  containers:
    - command: [kube-apiserver, '--etcd-servers=https://127.0.0.1:2379']
";
const NOBODY: u32 = 65534;

#[test]
fn the_manifest_and_its_folder_are_checked() {
    let folder = tempfile::tempdir().unwrap();
    let manifest = folder.path().join("kube-apiserver.yaml");
    let command = |before: &[&str], flags: &[&str]| {
        let mut command = Command::new(BINARY);
        command.args(before).args(["node-servant", "config", "control-plane", "--pod-manifests-path"]);
        command.arg(folder.path()).args(flags);
        command
    };
    let examine = |flags: &[&str]| Checks::of(&command(&DOCTOR, flags).output().unwrap());
    examine(&[]).has("manifest", "failed", "--pod-manifests-path").has("manifest-edit", "skipped", "manifest");
    examine(&["--run-mode=binary"]).has("settings", "failed", "--run-mode=pod");
    fs::write(&manifest, "kind: [").unwrap();
    examine(&[]).has("manifest", "ok", "").has("manifest-edit", "failed", "line");

    fs::write(&manifest, POD).unwrap();
    examine(&[]).all_pass("settings manifest manifest-edit manifest-hazards folder");
    assert_eq!((fs::read_to_string(&manifest).unwrap(), fs::read_dir(&folder).unwrap().count()), (POD.into(), 1));
    examine(&["--restore"]).has("backup", "failed", ".orig");
    assert!(command(&[], &[]).output().unwrap().status.success());
    examine(&["--restore"]).all_pass("settings manifest backup folder");

    fs::write(&manifest, POD.replace("127.0.0.1", "etcd.example")).unwrap();
    fs::write(folder.path().join("kube-apiserver.bak"), POD).unwrap();
    examine(&[]).has("manifest-hazards", "warning", ".bak").has("manifest-hazards", "warning", "etcd.example");
    examine(&["--restore"]).has("backup", "failed", "--force");

    fs::set_permissions(&folder, Permissions::from_mode(0o555)).unwrap();
    let mut unprivileged = command(&DOCTOR, &[]);
    if rustix::process::geteuid().is_root() {
        // Root may write anywhere, and its home, where the binary may be, is closed to others.
        let copy = folder.path().join(".deckhand");
        fs::hard_link(BINARY, &copy).or_else(|_| fs::copy(BINARY, &copy).map(drop)).unwrap();
        let arguments: Vec<_> = unprivileged.get_args().map(ToOwned::to_owned).collect();
        unprivileged = Command::new(copy);
        unprivileged.args(arguments).uid(NOBODY).gid(NOBODY);
    }
    Checks::of(&unprivileged.output().unwrap()).has("folder", "failed", "cannot write in");
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
}
