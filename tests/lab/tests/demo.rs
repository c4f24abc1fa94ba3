//! How the demo ends when it cannot, or may not, tell its story.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use lab::object::text;
use lab::{Signal, eventually, yaml};
use rustix::process::{Pid, kill_process_group};

const DEMO: &str = env!("CARGO_BIN_EXE_demo");

#[test]
fn a_file_that_is_no_work_is_refused_before_anything_starts() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("app.yaml"), "apiVersion: apps/v1\nkind: Deployment\n").unwrap();
    let output =
        Command::new(DEMO).current_dir(&folder).args(["--binary=/bin/sh", "--work=app.yaml"]).output().unwrap();

    let error = String::from_utf8(output.stderr).unwrap();
    assert!(error.starts_with("error: cannot use app.yaml: it is of kind Deployment, not ManifestWork"), "{error}");
    assert_eq!((output.status.code(), output.stdout.as_slice()), (Some(1), &b""[..]));
}

#[test]
fn ctrl_c_in_the_middle_leaves_no_server_and_no_file() {
    let (folder, scratch) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let never_joins = folder.path().join("agent");
    fs::write(&never_joins, "#!/bin/sh\nexec sleep 600\n").unwrap();
    fs::set_permissions(&never_joins, fs::Permissions::from_mode(0o755)).unwrap();
    // A test run in the background inherits, and would pass on, a SIGINT that is ignored.
    let mut command = Command::new("env");
    command.args(["--default-signal=INT", DEMO]);
    command.arg("--binary").arg(never_joins).env("TMPDIR", scratch.path()).stdout(Stdio::piped()).process_group(0);
    let mut demo = command.spawn().unwrap();
    assert!(BufReader::new(demo.stdout.take().unwrap()).lines().any(|line| line.unwrap().contains("Joining")));

    let sandboxes = || fs::read_dir(scratch.path()).unwrap().map(|entry| entry.unwrap().path());
    let servers: Vec<_> = sandboxes()
        .map(|sandbox| yaml::documents(&fs::read_to_string(sandbox.join("kubeconfig")).unwrap()).unwrap())
        .map(|config| text(&config[0]["clusters"][0]["cluster"]["server"]).replace("https://", ""))
        .collect();
    assert!(!servers.is_empty() && servers.iter().all(|server| TcpStream::connect(server).is_ok()));

    // A terminal signals the whole foreground group.
    kill_process_group(Pid::from_child(&demo), Signal::INT).unwrap();
    assert_eq!(demo.wait().unwrap().signal(), Some(Signal::INT.as_raw()));
    eventually("the servers are gone", || servers.iter().all(|server| TcpStream::connect(server).is_err()));
    eventually("the files are gone", || sandboxes().next().is_none());
}
