//! The command line and gce.conf.

use std::os::unix::fs::symlink;

use lab::{
    cloud::{Node, UNINITIALIZED, has_taint},
    gce::{Gce, PROJECT, PROJECT_NUMBER, ZONES},
};

use super::{gce, pod_ranges, wait_calls, wait_network};
use crate::BINARY;

#[track_caller]
fn assert_refused(gce: &Gce, code: i32, words: &str) {
    let output = gce.manager.run();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(code) && said.contains(words), "{words}: {}: {said}", output.status);
}

#[test]
fn a_wrong_flag_is_refused_by_name() {
    for (flags, code, words) in [
        ("--cloud-provider=aws", 2, "--cloud-provider"),
        ("--controllers=*,-routes", 2, "-routes"),
        ("--controllers=*,gkenetworkparamset", 1, "--cidr-allocator-type=CloudAllocator"),
        (
            "--controllers=gkenetworkparamset --cidr-allocator-type=CloudAllocator --cluster-cidr=fd00::/48",
            1,
            "an IPv4",
        ),
        ("--permit-port-sharing", 2, "--permit-port-sharing"),
        ("--cluster-cidr=10.64.0.0/14,10.80.0.0/14", 2, "one of each IP family"),
        ("--cidr-allocator-type=Other", 2, "--cidr-allocator-type"),
        ("--configure-cloud-routes --cluster-cidr=", 1, "--configure-cloud-routes=false"),
        ("--allocate-node-cidrs --node-cidr-mask-size=12", 1, "--node-cidr-mask-size"),
        ("--allocate-node-cidrs --node-cidr-mask-size=24 --node-cidr-mask-size-ipv6=64", 1, "stands alone"),
        ("--leader-elect --leader-elect-renew-deadline=1m", 1, "--leader-elect"),
        ("--tls-cert-file=tls.crt", 1, "--tls-private-key-file"),
        ("--cloud-config=missing.conf", 1, "missing.conf"),
    ] {
        let mut gce = gce();
        gce.manager.args(&flags.split(' ').collect::<Vec<_>>());
        assert_refused(&gce, code, words);
    }
}

#[test]
fn a_wrong_setting_is_refused_by_name() {
    for (key, value) in [("multizone", "maybe"), ("local-zone", "central"), ("subnetwork-name", "a/b")] {
        assert_refused(gce().conf(key, value), 1, key);
    }
    let gce = gce();
    gce.cloud.set_metadata("instance/zone", None);
    assert_refused(&gce, 1, "set local-zone in gce.conf");
}

#[test]
fn a_file_from_windows_that_names_everything_needs_only_a_token_from_the_metadata_server() {
    let mut gce = gce();
    gce.with_routes().conf("Project-ID", PROJECT_NUMBER).conf("local-zone", &format!("\"{}\" ; ours", ZONES[1]));
    gce.without_conf("multizone").conf("unheard-of", "1");
    gce.manager.write("gce.conf", format!("\u{feff}{}", gce.conf_text().replace('\n', "\r\n")));
    gce.add_node("n1", ZONES[1]);
    let node = gce.start().cluster.wait_initialized("n1");
    assert_eq!(node["spec"]["providerID"], format!("gce://{PROJECT}/{}/n1", ZONES[1]));
    wait_network(&gce, "n1", "False");
    assert_eq!(gce.cloud.calls.count("metadata.get"), 0);
    gce.manager.wait_log("unheard-of");
}

#[test]
fn the_metadata_server_names_the_network_that_the_file_leaves_out() {
    let mut gce = gce();
    gce.add_initialized_node("n1", ZONES[0]);
    wait_network(gce.without_conf("network-name").with_routes().start(), "n1", "False");
}

#[test]
fn it_starts_under_the_go_programs_name_and_with_flags_alone() {
    let mut gce = gce();
    let alias = gce.manager.dir().join("cloud-controller-manager");
    symlink(BINARY, &alias).unwrap();
    gce.manager.args(&["--profiling=false", "--feature-gates=WatchList=false", "--min_resync_period", "1h"]);
    for (node, program) in [("n1", alias), ("n2", BINARY.into())] {
        gce.kill().add_node(node, ZONES[0]);
        gce.manager.program(program, None).start();
        gce.cluster.wait_initialized(node);
    }
    assert!(gce.manager.wait_log("--profiling").contains("no effect"));
}

#[test]
fn only_the_chosen_controllers_run() {
    let mut gce = gce();
    gce.add_node("n1", ZONES[0]);
    gce.cluster.create(&Node::new("gone").ready("False"));
    gce.with_routes().flag("--controllers=-cloud-node,*,-cloud-node-lifecycle-controller").start();
    assert_eq!(pod_ranges(&wait_network(&gce, "n1", "False")).len(), 1);
    wait_calls(&gce, "routes.list", 2);
    assert!(has_taint(&gce.cluster.node("n1").unwrap(), UNINITIALIZED) && gce.cluster.node("gone").is_some());
}

#[test]
fn master_takes_the_place_of_the_kubeconfigs_server() {
    let mut gce = gce();
    let mut kubeconfig = gce.cluster.grant("gce").unwrap();
    let server = std::mem::replace(&mut kubeconfig.server, gce.cloud.url());
    gce.manager.log_in(&kubeconfig).flag(format!("--master={server}"));
    gce.add_node("n1", ZONES[0]);
    gce.start().cluster.wait_initialized("n1");
}
