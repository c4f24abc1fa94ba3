//! The TLS versions, suites and certificate of the process's own port.

use std::fs;

use lab::{Agent, Identity, eventually, server_identity};
use rustls::{
    CipherSuite::{self, TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384},
    ProtocolVersion,
    version::TLS12,
};
use serde_json::{Value, json};

use super::support::{agent, assert_fails, assert_holds, run, swap_file};

const AES_128: &str = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256";
const AES_256: &str = "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384";
const CBC: &str = "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA";
const BOTH: [CipherSuite; 2] = [TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384];

/// Which of `BOTH` the port serves under TLS 1.2. It always serves 1.3.
fn served(agent: &Agent) -> [bool; 2] {
    assert_eq!(agent.probe().wait("/livez").version, ProtocolVersion::TLSv1_3);
    BOTH.map(|suite| agent.probe().versions(&[&TLS12]).suites(&[suite]).get("/livez").is_ok())
}

fn profile_map(agent: &Agent, data: &Value) -> Value {
    let metadata = json!({"name": "ocm-tls-profile", "namespace": agent.lease_namespace()});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
}

#[test]
fn flags_set_the_profile_and_beat_the_config_map() {
    let mut agent = agent();
    agent.managed().apply(&profile_map(&agent, &json!({"cipherSuites": AES_256})));
    assert_eq!(served(agent.flag(&format!("--tls-cipher-suites={AES_128}")).start()), [true, false]);
    assert_eq!(served(agent.flag("--tls-min-version=VersionTLS13").restart()), [false, false]);
}

#[test]
fn what_only_go_serves_is_raised_or_dropped_with_a_warning() {
    let mut agent = agent();
    agent.flag("--tls-min-version=VersionTLS11").flag(&format!("--tls-cipher-suites={CBC}, {AES_256}")).start();
    assert_eq!(served(&agent), [false, true]);
    assert_holds(&agent.log(), "serves nothing below TLS 1.2");
    assert_holds(&agent.log(), CBC);
}

#[test]
fn an_unknown_name_or_a_list_with_nothing_usable_is_refused() {
    for (flag, named) in [
        ("--tls-min-version=TLSv1.3".to_owned(), "TLSv1.3"),
        (format!("--tls-cipher-suites={AES_128},ECDHE-RSA-AES256-GCM-SHA384"), "ECDHE-RSA-AES256-GCM-SHA384"),
        (format!("--tls-cipher-suites={CBC}"), "serves none of the cipher suites"),
    ] {
        let ended = run(&format!("work agent {flag}"));
        assert_eq!(ended.code, Some(1));
        assert_holds(ended.output.lines().last().unwrap(), named);
    }
}

#[test]
fn the_config_map_holds_from_the_first_request_and_is_followed() {
    let mut agent = agent();
    let set = |agent: &Agent, data| agent.managed().apply(&profile_map(agent, &data));
    let path = agent.managed().path_of(&set(&agent, json!({"minTLSVersion": "TLSv1.3"})));
    assert_eq!(served(agent.start()), [false, false]);

    set(&agent, json!({"cipherSuites": format!("ECDHE-RSA-AES256-GCM-SHA384, {AES_128}")}));
    eventually("the new list applies", || served(&agent) == [true, false]);
    assert_holds(&agent.log(), "dropping an unknown cipher suite");

    set(&agent, json!({"minTLSVersion": "VersionTLS14"}));
    agent.wait_log("keeping the TLS profile in force");
    assert_eq!(served(&agent), [true, false]);

    agent.managed().delete(&path);
    eventually("the defaults are back", || served(&agent) == [true, true]);
}

#[test]
fn a_bad_config_map_at_the_start_is_refused() {
    let mut agent = agent();
    agent.managed().apply(&profile_map(&agent, &json!({"cipherSuites": "NOPE"})));
    assert_fails(&mut agent, "NOPE");
}

#[test]
fn the_config_file_beats_the_flags_and_a_change_to_it_ends_the_process() {
    let mut agent = agent();
    let config = format!(
        "apiVersion: operator.openshift.io/v1alpha1\nkind: GenericOperatorConfig\nservingInfo:\n  cipherSuites:\n  - {AES_256}\n"
    );
    let path = agent.dir().join("config.yaml");
    fs::write(&path, &config).unwrap();
    assert_eq!(
        served(agent.flag("--tls-min-version=VersionTLS13").flag("--config=config.yaml").start()),
        [false, true]
    );
    swap_file(&path, config + "  minTLSVersion: VersionTLS13\n");
    assert!(agent.wait_exit().success());
}

#[test]
fn a_rotated_serving_certificate_applies_without_a_restart() {
    let mut agent = agent();
    let install = |agent: &Agent| {
        let (Identity { certificate, key }, _) = server_identity().unwrap();
        swap_file(&agent.dir().join("tls.key"), key);
        swap_file(&agent.dir().join("tls.crt"), &certificate);
        pem::parse(certificate).unwrap().into_contents()
    };
    let first = install(&agent);
    let config = json!({"servingInfo": {"certFile": "tls.crt", "keyFile": "tls.key"}});
    fs::write(agent.dir().join("config.json"), config.to_string()).unwrap();
    assert_eq!(agent.flag("--config=config.json").start().probe().wait("/livez").certificate, first);

    let second = install(&agent);
    eventually("the new certificate is served", || agent.probe().wait("/livez").certificate == second);
}
