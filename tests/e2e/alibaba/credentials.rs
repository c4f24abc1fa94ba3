//! Where the key and the cluster's place come from, and how calls reach the cloud.

use std::{fs, os::unix::fs::PermissionsExt as _, time::Duration};

use lab::{alibaba::Alibaba, object::text};
use serde_json::json;

use super::{lab_of, wait_calls};

const DESCRIBE: &str = "ecs:DescribeInstances";

/// Has Node N initialised, and says with which key.
#[track_caller]
fn key_in_use(lab: &Alibaba, number: u32) -> String {
    lab.add_node(number);
    lab.cluster.wait_initialized(&format!("node-{number}"));
    text(&lab.cloud.calls.named(DESCRIBE).pop().unwrap().input["AccessKeyId"]).to_owned()
}

#[track_caller]
fn assert_no_secret_shows(lab: &Alibaba) {
    let all = [lab.manager.log(), lab.cluster.event_lines().concat(), lab.metrics()].concat();
    assert!(!["labsecret", "labtoken", "labsession"].iter().any(|secret| all.contains(secret)), "{all}");
}

#[test]
fn the_cloud_config_goes_before_the_environment_and_is_read_again_for_a_rotated_key() {
    let mut lab = lab_of("node");
    let [first, second, from_environment] = [(); 3].map(|()| lab.cloud.issue_key(None));
    lab.manager.env("ACCESS_KEY_ID", &from_environment.id).env("ACCESS_KEY_SECRET", &from_environment.secret);
    assert_eq!(key_in_use(lab.config_key(Some(&first)).flag("-v=9").start(), 1), first.id);

    lab.config_key(Some(&second)).cloud.revoke_key(&first.id);
    assert_eq!(key_in_use(&lab, 2), second.id);
    assert_eq!(key_in_use(lab.config_key(None).restart(), 3), from_environment.id);
    assert_no_secret_shows(&lab);
}

#[test]
fn the_ram_roles_key_is_refreshed_before_it_expires_with_one_metadata_token() {
    let mut lab = lab_of("node");
    lab.cloud.set_role_lifetime(Duration::from_secs(6));
    let first = key_in_use(lab.config_key(None).flag("-v=9").start(), 1);
    lab.cloud.set_role_lifetime(Duration::from_hours(6));
    wait_calls(&lab, "metadata:ram/security-credentials/worker-role", 2);
    lab.cloud.revoke_key(&first);
    assert_ne!(key_in_use(&lab, 2), first);
    assert_eq!(lab.cloud.calls.count("metadata:token"), 1);

    lab.cloud.expire_tokens();
    key_in_use(&lab, 3);
    assert_no_secret_shows(&lab);
}

#[test]
fn a_failed_refresh_keeps_the_old_key_and_is_soon_tried_again() {
    let mut lab = lab_of("node");
    let first = key_in_use(lab.config_key(None).start(), 1);
    let outage = lab.cloud.calls.on("metadata:*").always().fail(500, "Down");
    lab.cloud.calls.on(DESCRIBE).fail(400, "InvalidSecurityToken.Malformed");
    assert_eq!(key_in_use(&lab, 2), first);
    outage.wait_hits(2);
    assert_eq!(key_in_use(&lab, 3), first);
}

#[test]
fn with_a_uid_the_key_is_traded_by_servicetoken() {
    let mut lab = lab_of("node");
    let (own, traded) = (lab.cloud.issue_key(None), lab.cloud.issue_key(Some(Duration::from_hours(1))));
    let output = json!({"accesskey": traded.id, "accessSecret": traded.secret, "token": traded.token});
    let program = lab.manager.write("servicetoken", format!("#!/bin/sh\necho \"$@\" > asked\necho '{output}'\n"));
    fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
    let folder = lab.manager.dir().to_owned();
    lab.manager.env("PATH", folder.display().to_string());
    assert_eq!(key_in_use(lab.config_key(Some(&own)).config(&json!({"uid": 1234})).start(), 1), traded.id);
    let asked = format!("--uid=1234 --key={} --secret={} --region=cn-hangzhou\n", own.id, own.secret);
    assert_eq!(fs::read_to_string(folder.join("asked")).unwrap(), asked);
    assert_no_secret_shows(&lab);
}

#[test]
fn metadata_is_read_without_a_token_only_when_told_and_not_at_all_with_a_full_config() {
    let mut lab = lab_of("node");
    lab.cloud.allow_plain_metadata();
    lab.cloud.calls.on("metadata:token").always().fail(403, "Forbidden");
    lab.start().manager.wait_log("--enable-imdsv2");
    assert!(lab.cloud.calls.named("metadata:*").iter().all(|call| call.name == "metadata:token"));

    key_in_use(lab.flag("--enable-imdsv2=false").restart(), 1);
    assert_eq!(lab.cloud.calls.count("metadata:token"), 0);

    lab.config(&json!({"region": "cn-hangzhou", "vpcid": "vpc-test", "vswitchid": "cn-hangzhou-a:vsw-a"}));
    key_in_use(lab.restart(), 2);
    assert_eq!(lab.cloud.calls.count("metadata:*"), 0);
    let agent = lab.cloud.calls.named(DESCRIBE)[0].input["Headers"]["user-agent"].clone();
    assert!(text(&agent).starts_with("ack.ccm/") && text(&agent).ends_with(" ClusterId/c0ffee"), "{agent}");
}

/// The simulator is the proxy, and leads nowhere.
#[test]
fn without_an_override_the_network_picks_the_host_and_calls_go_by_https_through_the_proxy() {
    let mut lab = lab_of("node");
    lab.manager.without_env("ECS_ENDPOINT").without_env("ALICLOUD_CLIENT_SCHEME");
    lab.add_node(1);
    wait_calls(lab.start(), "proxy:connect", 1);
    assert_eq!(lab.cloud.calls.named("proxy:connect")[0].target, "ecs-vpc.cn-hangzhou.aliyuncs.com:443");
    lab.cluster.wait_event("node-1", "SyncNodeFailed");
    assert!(!lab.cluster.event_lines().concat().contains("Signature"));

    wait_calls(lab.flag("--network=public").restart(), "proxy:connect", 1);
    assert_eq!(lab.cloud.calls.named("proxy:connect")[0].target, "ecs.cn-hangzhou.aliyuncs.com:443");
}

#[test]
fn a_host_is_exempt_from_the_proxy_in_each_spelling_that_go_reads() {
    let mut lab = lab_of("node");
    // It leads to this machine, but by its spelling it is no loopback address.
    let host = format!("0.0.0.0:{}", lab.cloud.url().rsplit(':').next().unwrap());
    let closed = lab::Port::reserve().unwrap();
    lab.manager.env("ECS_ENDPOINT", &host).env("HTTP_PROXY", format!("http://{closed}"));
    for (number, exempt) in [(1, "*"), (2, &*host)] {
        lab.manager.env("NO_PROXY", exempt).start();
        lab.add_node(number);
        lab.cluster.wait_initialized(&format!("node-{number}"));
    }
}

#[test]
fn a_throttled_call_gets_as_many_tries_as_the_flag_says() {
    let mut lab = lab_of("node");
    lab.cloud.calls.on(DESCRIBE).times(2).fail(400, "Throttling.User");
    key_in_use(lab.flag("--max-throttling-retry-times=3").start(), 1);
    assert_eq!(lab.cluster.events("node-1").len(), 0);

    lab.cloud.calls.on(DESCRIBE).times(3).fail(400, "Throttling.User");
    key_in_use(&lab, 2);
    lab.cluster.wait_event_saying("node-2", "SyncNodeFailed", "Throttling.User");
}

#[test]
fn apsara_stacks_context_goes_with_the_creation_of_a_clb_only() {
    let mut lab = lab_of("service");
    lab.manager.env("X-ACSPROXY-ASCM-CONTEXT", "department=7");
    lab.start().add_balancer(&lab::cloud::Service::new("web"));
    let mut calls = lab.cloud.calls.all();
    calls.retain(|call| call.input["Headers"]["x-acsproxy-ascm-context"] == "department=7");
    assert_eq!(calls.iter().map(|call| &*call.name).collect::<Vec<_>>(), ["slb:CreateLoadBalancer"]);
}
