//! The command line, the cloud config, the ports and the lease.

use std::os::unix::fs::symlink;

use lab::{eventually, object::text};
use serde_json::json;

use super::lab_of;
use crate::BINARY;

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/ccm";

#[test]
fn bad_usage_exits_2_and_bad_configuration_1_each_naming_the_fault() {
    let mut lab = lab_of("node");
    lab.manager.write("broken.yaml", "Global: [");
    lab.manager.write("gates.yaml", "Global: {featureGates: Nope=true}");
    for (flags, code, named) in [
        ("--feature-gates=IPv6DualStack=true", 2, "--feature-gates"),
        ("--sg-batch-size=many", 2, "--sg-batch-size"),
        ("--node-monitor-period=5", 2, "--node-monitor-period"),
        ("--cloud-config=", 1, "--cloud-config is required"),
        ("--cloud-config=absent.yaml", 1, "absent.yaml"),
        ("--cloud-config=broken.yaml", 1, "line"),
        ("--cloud-config=gates.yaml", 1, "Nope"),
        ("--controllers=node,ingress", 1, "does not support the ingress controller"),
        ("--controllers=pvtz", 1, "does not support the pvtz controller"),
        ("--controllers=*", 1, "node, route, service and nlb"),
        ("--configure-cloud-routes --cluster-cidr=", 1, "--cluster-cidr is required"),
        ("--configure-cloud-routes --cluster-cidr=172.20.0.0", 1, "--cluster-cidr"),
        ("--max-concurrent-actions=0", 1, "--max-concurrent-actions"),
        ("--max-throttling-retry-times -1", 1, "--max-throttling-retry-times"),
        ("--leader-elect --leader-elect-resource-lock=endpoints", 1, "--leader-elect-resource-lock"),
    ] {
        let mut process = lab.manager.replica("refused", &flags.split(' ').collect::<Vec<_>>());
        assert_eq!(process.wait_exit().code(), Some(code), "{flags}");
        assert!(process.log().lines().rev().take(8).any(|line| line.contains(named)), "{flags}: {}", process.log());
    }
    assert_eq!(lab.cloud.calls.all().len(), 0);
    lab.start();
    assert_eq!(lab.healthz(), (200, "ok".into()));
}

#[test]
fn the_go_programs_name_and_command_line_start_it_with_warnings_where_due() {
    let mut lab = lab_of("node,route");
    let link = lab.manager.dir().join("cloud-controller-manager");
    symlink(BINARY, &link).unwrap();
    let line = "--cloud-provider=alicloud --cluster-name c --allocate-node-cidrs=true --use-service-account-credentials \
                --allow-untagged-cloud=true --concurrent-service-syncs=5 --node-monitor-period=1m --v=2 --log_dir=logs \
                --log_file ccm.log --alsologtostderr --sg_batch_size=41 --node-reconcile-batch-size=-5 \
                --route-reconcile-batch-size=-1 --route-reconciliation-period=10s stray";
    lab.manager.program(link, None).args(&line.split_whitespace().collect::<Vec<_>>());
    lab.with_routes().start().add_node(1);
    lab.cluster.wait_initialized("node-1");
    super::wait_network(&lab, "node-1", "False");
    for warning in
        ["--sg-batch-size=41", "--concurrent-service-syncs is deprecated", "--allow-untagged-cloud", "raised to 1m"]
    {
        assert!(lab.manager.wait_log(warning).contains("WARN"), "{warning}");
    }
    assert!(lab.manager.terminate().success());
}

#[test]
fn a_standby_is_healthy_waits_for_the_go_programs_lease_and_exits_1_on_losing_it() {
    let mut lab = lab_of("node");
    let rival = json!({"holderIdentity": "go_1", "leaseDurationSeconds": 3600});
    let metadata = json!({"namespace": "kube-system", "name": "ccm"});
    lab.cluster
        .apply(&json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": rival}));
    lab.add_node(1);
    lab.flag("--leader-elect=true").flag("--leader-elect-retry-period=200ms").start();
    let reads = || lab.cluster.requests().iter().filter(|request| request.resource == "leases").count();
    eventually("it has looked at the lease for a while", || reads() >= 5);
    assert_eq!((lab.healthz(), lab.cloud.calls.count("ecs:*")), ((200, "ok".into()), 0));

    lab.cluster.patch(LEASE, &json!({"spec": {"holderIdentity": ""}}));
    lab.cluster.wait_initialized("node-1");
    assert!(text(&lab.cluster.get(LEASE).unwrap()["spec"]["holderIdentity"]).contains('_'));
    assert!(lab.cluster.requests().iter().all(|request| request.code != 403));

    lab.cluster.patch(LEASE, &json!({"spec": rival}));
    assert_eq!(lab.manager.process().wait_exit().code(), Some(1));
    lab.cluster.delete(LEASE);
}
