//! Where the token for Compute comes from.

use std::time::Duration;

use lab::{
    eventually,
    gce::{Gce, TokenSource, ZONES},
};

use super::{gce, wait_calls};

#[track_caller]
fn assert_works_with(gce: &mut Gce, node: &str, source: TokenSource) {
    gce.add_node(node, ZONES[0]);
    gce.flag("--v=9").start().cluster.wait_initialized(node);
    assert!(gce.cloud.token_sources().contains(&source), "{:?}", gce.cloud.token_sources());
    let log = gce.manager.log();
    assert!(!log.contains("s3cret") && gce.cloud.tokens().iter().all(|token| !log.contains(token)));
}

#[test]
fn the_instances_token_is_reused_until_it_is_refused() {
    let mut gce = gce();
    assert_works_with(&mut gce, "n1", TokenSource::Metadata);
    assert_eq!(gce.cloud.calls.count("token.metadata"), 1);
    gce.cloud.revoke_tokens();
    gce.add_node("n2", ZONES[0]);
    gce.cluster.wait_initialized("n2");
    assert_eq!(gce.cloud.calls.count("token.metadata"), 2);
}

#[test]
fn a_token_is_renewed_when_it_runs_out() {
    let mut gce = gce();
    gce.cloud.set_token_lifetime(Duration::from_secs(2));
    gce.with_routes().start();
    eventually("a third token is asked for", || gce.cloud.calls.count("token.metadata") >= 3);
    wait_calls(&gce, "routes.list", 1);
    assert!(!gce.manager.log().contains("cannot check the routes"));
}

#[test]
fn the_token_url_gets_the_body_and_neither_is_logged() {
    let mut gce = gce();
    let url = format!("{}?key=s3cret", gce.cloud.token_url());
    gce.conf("token-url", &url).conf("token-body", r#""{\"cluster\": \"s3cret;\"}""#);
    gce.cloud.calls.on("token.url").lose_reply();
    assert_works_with(&mut gce, "n1", TokenSource::Url);
    assert_eq!(gce.cloud.token_sources(), [TokenSource::Url]);
    assert_eq!(gce.cloud.calls.named("token.url")[1].input, r#"{"cluster": "s3cret;"}"#);
}

#[test]
fn default_credentials_are_a_key_a_federation_or_the_instances() {
    let mut gce = gce();
    gce.conf("token-url", "nil");
    let subject = gce.manager.write("subject", "s3cret");
    let files = [
        ("key", gce.cloud.service_account_key(), TokenSource::SelfSigned),
        ("federated", gce.cloud.federated_credentials(&subject), TokenSource::OAuth),
    ];
    for (name, file, source) in files {
        let path = gce.manager.write("credentials.json", file.to_string());
        gce.kill().manager.env("GOOGLE_APPLICATION_CREDENTIALS", path.display().to_string());
        assert_works_with(&mut gce, name, source);
    }

    gce.kill().manager.write("credentials.json", r#"{"type": "service_account", "private_key": ["s3cret"]}"#);
    let refusal = String::from_utf8(gce.manager.run().stderr).unwrap();
    assert!(refusal.contains("GOOGLE_APPLICATION_CREDENTIALS") && !refusal.contains("s3cret"), "{refusal}");

    gce.manager.without_env("GOOGLE_APPLICATION_CREDENTIALS");
    assert_works_with(&mut gce, "plain", TokenSource::Metadata);
    gce.kill().manager.env("GOOGLE_APPLICATION_CREDENTIALS", "");
    assert_works_with(&mut gce, "empty", TokenSource::Metadata);
}

#[test]
fn default_credentials_are_tried_again_after_a_refusal() {
    let mut gce = gce();
    let path = gce.manager.write("credentials.json", gce.cloud.user_credentials().to_string());
    gce.conf("token-url", "nil").manager.env("GOOGLE_APPLICATION_CREDENTIALS", path.display().to_string());
    let refusal = gce.cloud.calls.on("token.oauth").fail(400, "invalid_grant");
    assert_works_with(&mut gce, "n1", TokenSource::OAuth);
    assert_eq!(refusal.hits(), 1);
}
