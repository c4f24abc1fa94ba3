//! `deckhand node-servant` on a temporary manifests folder.

use std::{
    collections::BTreeSet,
    fs::{self, Permissions},
    mem::MaybeUninit,
    os::unix::fs::{MetadataExt as _, PermissionsExt as _, chown, symlink},
    path::PathBuf,
    process::{Command, Output},
    thread,
};

use rustix::fs::{CWD, FileType, Mode, XattrFlags, getxattr, inotify, mknodat, setxattr};
use tempfile::TempDir;

use crate::BINARY;

const MANIFEST: &str = "kube-apiserver.yaml";
const BACKUP: &str = ".kube-apiserver.yaml.orig";

const ORIGINAL: &str = "\
# Ask the platform team before editing.
apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver, namespace: kube-system}
spec:
  containers:
    - name: kube-apiserver
      image: registry.test/kube-apiserver:v1.34.0
      command:
        - kube-apiserver
        - --etcd-servers=https://127.0.0.1:2379
        - --kubelet-preferred-address-types=InternalIP,Hostname
  hostNetwork: true
  someFutureField: 0644
";

fn converted(original: &str) -> String {
    original
        .replace("        - --kubelet-preferred-address-types=InternalIP,Hostname\n", "")
        .replace("  hostNetwork", "  dnsPolicy: ClusterFirstWithHostNet\n  hostNetwork")
}

struct Folder(TempDir);

impl Folder {
    fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn with(manifest: impl AsRef<[u8]>) -> Self {
        let folder = Self::empty();
        folder.write(MANIFEST, manifest);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn names(&self) -> Vec<String> {
        let names = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn run_through(&self, mut command: Command, flags: &[&str]) -> Output {
        command.args(["node-servant", "config", "control-plane", "--pod-manifests-path"]).arg(self.0.path());
        command.args(flags).output().unwrap()
    }

    fn run(&self, flags: &[&str]) -> Output {
        self.run_through(Command::new(BINARY), flags)
    }

    /// Returns stderr.
    #[track_caller]
    fn succeeds(&self, flags: &[&str]) -> String {
        stderr_of(self.run(flags), 0)
    }

    #[track_caller]
    fn fails(&self, flags: &[&str], problem: &str) {
        let stderr = stderr_of(self.run(flags), 1);
        assert!(stderr.contains(MANIFEST) && stderr.contains(problem), "{stderr}");
    }

    /// Every creation, write, rename and deletion in the folder while `action` runs.
    fn changes(&self, action: impl FnOnce()) -> Vec<(String, inotify::ReadFlags)> {
        use inotify::WatchFlags as Watch;
        let watcher = inotify::init(inotify::CreateFlags::NONBLOCK | inotify::CreateFlags::CLOEXEC).unwrap();
        let kinds = Watch::CREATE | Watch::MODIFY | Watch::ATTRIB | Watch::MOVE | Watch::DELETE;
        inotify::add_watch(&watcher, self.0.path(), kinds).unwrap();
        action();
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(watcher, &mut buffer);
        let mut changes = Vec::new();
        while let Ok(event) = reader.next() {
            changes.push((event.file_name().unwrap_or_default().to_str().unwrap().to_owned(), event.events()));
        }
        changes
    }
}

#[track_caller]
fn stderr_of(output: Output, code: i32) -> String {
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(code), "{stderr}");
    stderr
}

#[test]
fn converts_and_keeps_a_private_backup() {
    let folder = Folder::with(ORIGINAL);
    let stderr = folder.succeeds(&["--run-mode=pod", "--kubeconfig=unused"]);
    assert!(!stderr.contains("WARN"), "{stderr}");
    assert_eq!(folder.read(MANIFEST), converted(ORIGINAL));
    assert_eq!(folder.read(BACKUP), ORIGINAL);
    assert_eq!(folder.path(BACKUP).metadata().unwrap().mode() & 0o7777, 0o600);
    assert_eq!(folder.names(), [BACKUP, MANIFEST]);
}

#[test]
fn a_second_run_writes_nothing() {
    let folder = Folder::with(ORIGINAL);
    for flags in [&[][..], &["--restore"]] {
        folder.succeeds(flags);
        assert_eq!(folder.changes(|| drop(folder.succeeds(flags))), []);
    }
}

#[test]
fn a_dry_run_prints_the_diff_and_writes_nothing() {
    let folder = Folder::with(ORIGINAL);
    let changed_lines = |flags: &[&str]| {
        let mut diff = String::new();
        assert_eq!(folder.changes(|| diff = String::from_utf8(folder.run(flags).stdout).unwrap()), []);
        diff.lines().skip(2).filter(|line| line.starts_with(['+', '-'])).map(str::to_owned).collect::<Vec<_>>()
    };
    let flag = "        - --kubelet-preferred-address-types=InternalIP,Hostname";
    let policy = "  dnsPolicy: ClusterFirstWithHostNet";

    assert_eq!(changed_lines(&["--dry-run"]), [format!("-{flag}"), format!("+{policy}")]);
    folder.succeeds(&[]);
    assert_eq!(folder.run(&["--dry-run"]).stdout, b"");
    assert_eq!(changed_lines(&["--restore", "--dry-run"]), [format!("-{policy}"), format!("+{flag}")]);
}

#[test]
fn mode_owner_and_attributes_survive_both_ways() {
    let folder = Folder::with(ORIGINAL);
    let path = folder.path(MANIFEST);
    let labelled = setxattr(&path, "user.team", b"platform", XattrFlags::empty());
    assert!(matches!(labelled, Ok(()) | Err(rustix::io::Errno::NOTSUP)), "{labelled:?}");
    fs::set_permissions(&path, Permissions::from_mode(0o440)).unwrap();
    // Only root can give a file away.
    if path.metadata().unwrap().uid() == 0 {
        chown(&path, Some(1234), Some(5678)).unwrap();
    }
    let attributes = || {
        let (metadata, mut team) = (path.metadata().unwrap(), [0; 8]);
        let label = getxattr(&path, "user.team", &mut team).map(|_| team);
        (metadata.mode(), metadata.uid(), metadata.gid(), label)
    };
    let before = attributes();
    for flags in [&[][..], &["--restore"]] {
        folder.succeeds(flags);
        assert_eq!(attributes(), before);
    }
}

#[test]
fn a_symlinked_manifest_stays_a_link() {
    let (folder, elsewhere) = (Folder::empty(), Folder::with(ORIGINAL));
    symlink(elsewhere.path(MANIFEST), folder.path(MANIFEST)).unwrap();
    for (flags, expected) in [(&[][..], converted(ORIGINAL)), (&["--restore"], ORIGINAL.to_owned())] {
        folder.succeeds(flags);
        assert!(folder.path(MANIFEST).is_symlink());
        assert_eq!(elsewhere.read(MANIFEST), expected);
        assert_eq!(elsewhere.names(), [MANIFEST]);
    }
}

#[test]
fn the_backup_is_never_read_or_written_through_a_symlink() {
    let (folder, elsewhere) = (Folder::with(ORIGINAL), Folder::with("precious"));
    symlink(elsewhere.path(MANIFEST), folder.path(BACKUP)).unwrap();
    folder.fails(&["--restore", "--force"], "symlink");
    folder.succeeds(&[]);
    assert_eq!(elsewhere.read(MANIFEST), "precious");
    assert_eq!(folder.read(BACKUP), ORIGINAL);
}

#[test]
fn without_a_backup_nothing_changes() {
    let blocked = Folder::with(ORIGINAL);
    fs::create_dir(blocked.path(BACKUP)).unwrap();
    let linked = Folder::empty();
    linked.write(BACKUP, ORIGINAL);
    symlink(BACKUP, linked.path(MANIFEST)).unwrap();
    for folder in [blocked, linked] {
        folder.fails(&[], "backup");
        assert_eq!(folder.read(MANIFEST), ORIGINAL);
        assert_eq!(folder.names(), [BACKUP, MANIFEST]);
    }
}

#[test]
fn a_restore_discards_later_changes_only_by_force() {
    let folder = Folder::with(ORIGINAL);
    folder.succeeds(&[]);
    let upgraded = ORIGINAL.replace("v1.34.0", "v1.35.0");
    for changed in [converted(&upgraded), upgraded, "{ broken".to_owned()] {
        folder.write(MANIFEST, &changed);
        folder.fails(&["--restore"], "has changed since the conversion");
        assert_eq!(folder.read(MANIFEST), changed);
        folder.succeeds(&["--restore", "--force"]);
        assert_eq!(folder.read(MANIFEST), ORIGINAL);
    }
}

#[test]
fn converting_after_an_upgrade_renews_the_backup() {
    let folder = Folder::with(ORIGINAL);
    folder.succeeds(&[]);
    let upgraded = ORIGINAL.replace("v1.34.0", "v1.35.0");
    folder.write(MANIFEST, &upgraded);
    folder.succeeds(&[]);
    folder.succeeds(&["--restore"]);
    assert_eq!(folder.read(MANIFEST), upgraded);
}

#[test]
fn a_missing_or_damaged_backup_is_not_restored() {
    let folder = Folder::with(converted(ORIGINAL));
    folder.fails(&["--restore", "--force"], "no usable backup");
    folder.write(BACKUP, "");
    folder.fails(&["--restore", "--force"], "no usable backup");
    assert_eq!(folder.read(MANIFEST), converted(ORIGINAL));
}

#[test]
fn runs_at_the_same_time_take_turns() {
    let folder = Folder::with(ORIGINAL);
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| folder.succeeds(&[]));
        }
    });
    assert_eq!(folder.read(MANIFEST), converted(ORIGINAL));
    assert_eq!(folder.read(BACKUP), ORIGINAL);
}

#[test]
fn a_copy_that_defines_the_same_pod_is_left_alone_and_reported() {
    let folder = Folder::with(ORIGINAL);
    folder.write("kube-apiserver.yaml.bak", ORIGINAL);
    folder.write(".hidden.yaml", ORIGINAL);
    folder.write("other.yaml", ORIGINAL.replace("{name: kube-apiserver", "{name: other"));
    folder.write("notes.txt", "{ not a pod");
    for _ in ["converting", "already converted"] {
        let stderr = folder.succeeds(&[]);
        assert_eq!(stderr.matches("same pod").count(), 1, "{stderr}");
        assert!(stderr.contains("kube-apiserver.yaml.bak"), "{stderr}");
    }
    assert_eq!(folder.read(MANIFEST), converted(ORIGINAL));
    assert_eq!(folder.read("kube-apiserver.yaml.bak"), ORIGINAL);
}

#[test]
fn the_kubelet_sees_one_rename_and_nothing_else() {
    let folder = Folder::with(ORIGINAL);
    for flags in [&[][..], &["--restore"]] {
        let mut changes = folder.changes(|| drop(folder.succeeds(flags)));
        changes.retain(|(name, _)| !name.starts_with('.'));
        assert_eq!(changes, [(MANIFEST.to_owned(), inotify::ReadFlags::MOVED_TO)]);
    }
}

#[test]
fn a_write_that_stops_halfway_leaves_the_old_manifest() {
    let original = format!("{ORIGINAL}{}", "# padding\n".repeat(1000));
    let folder = Folder::with(&original);
    // A write past the file size limit kills the process, or fails as on a full disk if the signal is ignored.
    let run_limited = |setup: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{setup}; ulimit -c 0; ulimit -f 2; exec \"$@\""), "sh", BINARY]);
        folder.run_through(shell, &[])
    };

    assert!(stderr_of(run_limited("trap '' XFSZ"), 1).contains("cannot write"));
    assert_eq!(folder.names(), [MANIFEST]);
    assert_eq!(run_limited("true").status.code(), None, "killed by a signal");
    assert!(folder.names().iter().all(|name| name == MANIFEST || name.starts_with('.')));
    assert_eq!(folder.read(MANIFEST), original);

    folder.succeeds(&[]);
    assert_eq!(folder.read(MANIFEST), converted(&original));
}

#[test]
fn an_etcd_host_that_needs_dns_is_reported_with_the_way_back() {
    let original = ORIGINAL.replace("127.0.0.1", "etcd.example.com");
    let folder = Folder::with(&original);
    let stderr = folder.succeeds(&[]);
    let backup = folder.path(BACKUP).display().to_string();
    assert!(stderr.lines().any(|line| line.contains("etcd.example.com") && line.contains(&backup)), "{stderr}");
    assert_eq!(folder.read(MANIFEST), converted(&original));

    let aliased = Folder::with(original + "  hostAliases: [{ip: 192.0.2.7, hostnames: [etcd.example.com]}]\n");
    assert!(!aliased.succeeds(&[]).contains("etcd.example.com"));
}

#[test]
fn a_bad_manifest_is_named_and_left_untouched() {
    for (contents, problem) in [
        (ORIGINAL.replace("kind: Pod", "kind: Secret").into_bytes(), "line 3: not a v1 Pod"),
        (ORIGINAL.replace("  hostNetwork", "\thostNetwork").into_bytes(), "not valid YAML"),
        (ORIGINAL.replace("- --kubelet", "- exec kube-apiserver --kubelet").into_bytes(), "line 12"),
        ([ORIGINAL.as_bytes(), b"# caf\xe9"].concat(), "line 15: not UTF-8"),
        (vec![b'#'; 11 << 20], "larger than 10 MiB"),
        (Vec::new(), "empty"),
    ] {
        let folder = Folder::with(contents);
        assert_eq!(folder.changes(|| folder.fails(&[], problem)), []);
    }
}

#[test]
fn only_a_regular_file_in_a_folder_will_do() {
    let folder = Folder::empty();
    folder.fails(&[], "No such file");
    mknodat(CWD, folder.path(MANIFEST), FileType::Fifo, Mode::RUSR, 0).unwrap();
    folder.fails(&[], "not a regular file");

    let not_a_folder = format!("--pod-manifests-path={}", folder.path(MANIFEST).display());
    let output = Command::new(BINARY).args(["node-servant", "config", "control-plane", &not_a_folder]).output();
    assert!(stderr_of(output.unwrap(), 1).contains("check --pod-manifests-path"));
}

#[test]
fn other_modes_and_stray_arguments_change_nothing() {
    let folder = Folder::with(ORIGINAL);
    for (flag, code) in
        [("--run-mode=controller", 1), ("--run-mode=x", 1), ("stray", 2), ("--force", 2), ("--version", 0)]
    {
        assert_eq!(folder.changes(|| drop(stderr_of(folder.run(&[flag]), code))), [], "{flag}");
    }
}

#[test]
fn openyurts_other_subcommands_are_refused_by_name() {
    for arguments in
        [&["convert", "--node-name=a", "-k", "b"][..], &["revert"], &["static-pod-upgrade", "--mode", "OTA"]]
    {
        let stderr = stderr_of(Command::new(BINARY).arg("node-servant").args(arguments).output().unwrap(), 1);
        assert!(stderr.contains(&format!("`node-servant {}` is not supported", arguments[0])), "{stderr}");
    }
}

#[test]
fn the_plan_shows_the_edit_and_the_restart_and_touches_nothing() {
    let folder = Folder::with(ORIGINAL);
    let plan = |flags: &[&str], code| {
        let (mut command, mut output) = (Command::new(BINARY), None);
        command.arg("plan");
        assert_eq!(folder.changes(|| output = Some(folder.run_through(command, flags))), []);
        let text = String::from_utf8(output.as_ref().unwrap().stdout.clone()).unwrap();
        stderr_of(output.unwrap(), code);
        text
    };
    let expected = "  ~ update static Pod kube-system/kube-apiserver  [interrupts traffic]
      - spec.containers[kube-apiserver].command[2]: --kubelet-preferred-address-types=InternalIP,Hostname
      + spec.dnsPolicy: ClusterFirstWithHostNet
";
    // Another run holds the folder, and the plan does not wait for it.
    let lock = fs::File::open(folder.0.path()).unwrap();
    lock.lock().unwrap();
    let text = plan(&[], 3);
    assert!(text.starts_with(&format!("File {}\n{expected}", folder.path(MANIFEST).display())), "{text}");
    lock.unlock().unwrap();

    folder.succeeds(&[]);
    assert!(plan(&[], 0).contains("safe to swap"));
    assert!(plan(&["--restore"], 3).contains("- spec.dnsPolicy"));
    fs::remove_file(folder.path(MANIFEST)).unwrap();
    assert!(plan(&[], 1).contains(MANIFEST));
}
