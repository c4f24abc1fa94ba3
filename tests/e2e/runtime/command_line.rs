//! Command lines written for the Go programs, help, and exit codes.

use super::support::{agent, assert_holds, run, run_as};

/// The error of a process that has accepted all its flags, and finds no cluster.
const NO_CLUSTER: &str = "pass --kubeconfig or set KUBECONFIG";

const COMMON: &str = "--agent-id=a --cluster-name=c --spoke-cluster-name=c --config= --disable-leader-election \
    --feature-gates=AllAlpha=false --hub-kube-api-burst=1 --hub-kube-api-qps=0.5 --hub-kubeconfig=f \
    --hub-kubeconfig-dir=d --kube-api-burst=1 --kube-api-qps=1e2 --kubeconfig= --leader-election-lease-duration=2m17s \
    --leader-election-renew-deadline=0 --leader-election-retry-period=1.5s --listen=127.0.0.1:0 --namespace=n \
    --spoke-kubeconfig=f --terminate-on-files=f --terminate-on-files=g --tls-min-version=VersionTLS13 \
    --tls-cipher-suites=TLS_AES_128_GCM_SHA256 --log-flush-frequency=5s -v=2 --vmodule=a=1";
const REGISTRATION: &str = "--addon-kubeclient-registration-auth=token --addon-token-expiration-seconds=3600 \
    --bootstrap-kubeconfig=f --bootstrap-kubeconfig-secret=s --bootstrap-kubeconfigs=f \
    --client-cert-expiration-seconds=3600 --cluster-annotations=a=b,c=d --cluster-healthcheck-period=1m0s \
    --grpc-bootstrap-config= --grpc-config= --hub-cluster-arn=a --hub-connection-timeout-seconds=0 \
    --hub-kubeconfig-secret=s --managed-cluster-arn=a --managed-cluster-role-suffix=s --max-custom-cluster-claims=0 \
    --registration-auth=other --reserved-cluster-claim-suffixes=a,b --spoke-external-server-urls=https://a";
const WORK: &str = "--appliedmanifestwork-eviction-grace-period=1h0m0s --cloudevents-client-codecs=a,b \
    --cloudevents-client-id= --max-feedback-watch=1 --max-json-raw-length=1 --status-sync-interval=60s \
    --workload-agent-workers=1 --workload-source-config=f --workload-source-driver=kube";

#[test]
fn each_go_program_s_name_and_every_flag_of_it_is_accepted() {
    for (name, words, flags, program) in [
        ("registration-operator", "agent", [COMMON, REGISTRATION, WORK].join(" "), "klusterlet-agent"),
        ("deckhand", "/registration-operator agent", REGISTRATION.into(), "klusterlet-agent"),
        ("registration", "agent", [COMMON, REGISTRATION].join(" "), "registration-agent"),
        ("work", "-v 2 agent", [COMMON, WORK].join(" "), "work-agent"),
    ] {
        let ended = run_as(name, &format!("{words} {flags}"));
        assert_holds(&ended.output, NO_CLUSTER);
        assert_holds(&ended.output, &format!("program=\"{program}\""));
        assert_eq!(ended.code, Some(1));
    }
}

#[test]
fn go_s_spellings_reach_the_running_agent() {
    let mut agent = agent();
    let name = agent.cluster_name().to_owned();
    agent.without_flag("--spoke-cluster-name").without_flag("--disable-leader-election");
    agent.args(&["--cluster-name=overridden", "-spoke_cluster_name", &name, "", "--disable_leader_election", "true"]);
    agent.args(&["-v", "4", "--logtostderr=true", "--max-feedback-watch", "1", "--max-feedback-watch=2"]);
    agent.start().wait_joined();

    let log = agent.log();
    assert!(!log.contains("waiting to lead"));
    let idle: Vec<_> = log.lines().filter(|line| line.contains("flag has no effect")).collect();
    assert_eq!(idle.len(), 2, "{idle:?}");
    assert_holds(idle[0], "--logtostderr");
    assert_holds(idle[1], "--max-feedback-watch");
}

#[test]
fn a_usage_error_exits_2_and_names_the_flag() {
    for flag in [
        "--no-such-flag",
        "--kube-api-qps=fast",
        "--disable-leader-election=yes",
        "--cluster-healthcheck-period=0s",
        "--status-sync-interval=10",
        "--kubeconfig",
        "--log-file=agent.log",
        "--grpc-config=config.yaml",
        "--grpc-bootstrap-config=config.yaml",
        "--cloudevents-client-id=cluster1",
    ] {
        let ended = run(&format!("agent {flag}"));
        assert_eq!(ended.code, Some(2), "{flag}");
        assert_holds(&ended.output, flag.split('=').next().unwrap());
    }
}

#[test]
fn a_setting_that_cannot_work_exits_1_and_is_named() {
    for (flags, cause) in [
        ("--bootstrap-kubeconfig=", "--bootstrap-kubeconfig is required"),
        ("--feature-gates=Nope=true", "unknown feature gate \"Nope\""),
        ("--feature-gates=ClusterClaim", "ClusterClaim"),
        ("--feature-gates=AllAlpha=true --bootstrap-kubeconfigs=a", "at least twice"),
        ("--spoke-cluster-name=Not_A_Name", "Not_A_Name"),
        ("--spoke-external-server-urls=http://plain", "http://plain"),
        ("--cluster-annotations=key", "--cluster-annotations"),
        ("--client-cert-expiration-seconds=3599", "at least 3600"),
        ("--addon-kubeclient-registration-auth=password", "password"),
        ("--registration-auth=awsirsa", "--hub-cluster-arn"),
        ("--registration-auth=awsirsa --hub-cluster-arn=arn:aws", "is not a cluster's ARN"),
        ("--leader-election-renew-deadline=10m", "the lease duration must be above the renew deadline"),
        ("--workload-agent-workers=0", "--workload-agent-workers"),
        ("--kubeconfig=missing", "missing"),
        ("--config=missing", "--config missing"),
    ] {
        let ended = run(&format!("agent --bootstrap-kubeconfig=f {flags}"));
        assert_eq!(ended.code, Some(1), "{flags}");
        assert_holds(&ended.output, cause);
    }
}

#[test]
fn a_cloud_events_transport_is_refused_by_name() {
    let drivers = ["grpc", "mqtt", "pubsub"].map(|driver| format!("--workload-source-driver={driver}"));
    for flag in drivers.iter().map(String::as_str).chain(["--registration-auth=grpc"]) {
        let ended = run(&format!("agent --bootstrap-kubeconfig=f {flag}"));
        assert_eq!(ended.code, Some(1));
        assert_holds(&ended.output, &format!("{flag} is not supported"));
    }
}

#[test]
fn each_half_knows_only_its_own_gates() {
    let registration = run("registration agent --bootstrap-kubeconfig=f --feature-gates=RawFeedbackJsonString=true");
    assert_holds(&registration.output, "unknown feature gate");
    assert_holds(&run("work agent --feature-gates=ClusterClaim=true").output, "unknown feature gate");
    let both = "--feature-gates=RawFeedbackJsonString=true --feature-gates=ClusterClaim=false,AllBeta=true";
    assert_holds(&run(&format!("agent --bootstrap-kubeconfig=f {both}")).output, NO_CLUSTER);
}

#[test]
fn help_is_grouped_lists_the_gates_and_hides_idle_flags() {
    let help = run("agent --help");
    assert_eq!(help.code, Some(0));
    for part in ["\nRegistration:\n", "\nWork:\n", "\nLeader election:\n", "\nLogging:\n", "MultipleHubs=false"] {
        assert_holds(&help.output, part);
    }
    assert!(!help.output.contains("--vmodule"));
}

#[test]
fn the_version_is_printed_under_any_name() {
    for ended in [run("--version"), run("agent --version"), run_as("work", "--version")] {
        assert_eq!(ended.code, Some(0));
        assert_holds(&ended.output, env!("CARGO_PKG_VERSION"));
    }
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = run(&format!("completion {shell}"));
        assert_eq!(script.code, Some(0));
        assert_holds(&script.output, "bootstrap-kubeconfig");
    }
}
