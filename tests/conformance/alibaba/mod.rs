//! The Alibaba Cloud controller manager against the Go program's recorded scenarios, signatures and hashes.

mod replay;

use std::fs;

use lab::alibaba::{Alibaba, HASH_LABEL, is_signed_with};
use lab::cloud::Request;
use lab::eventually;
use lab::object::{items, text};
use serde_json::Value;

use self::replay::Replay;
use crate::{BINARY, reference};

fn golden(name: &str) -> Value {
    serde_json::from_slice(&fs::read(reference(&format!("golden/alibaba/{name}.json"))).unwrap()).unwrap()
}

/// Each step ends as recorded, a restart on that state writes nothing, and deleting everything leaks nothing.
fn conforms(name: &str) {
    let scenario = golden(name);
    let mut replay = Replay::new(Alibaba::new(BINARY), &scenario);
    for step in items(&scenario["steps"]) {
        replay.apply(step);
        replay.reaches_result(step);
        replay.takes_over_without_a_write(step);
    }
    replay.leaks_nothing();
}

#[test]
fn nodes() {
    conforms("nodes");
}

#[test]
fn routes() {
    conforms("routes");
}

#[test]
fn clb_cluster() {
    conforms("clb-cluster");
}

#[test]
fn clb_local() {
    conforms("clb-local");
}

#[test]
fn clb_eni() {
    conforms("clb-eni");
}

#[test]
fn clb_https() {
    conforms("clb-https");
}

#[test]
fn clb_reuse() {
    conforms("clb-reuse");
}

#[test]
fn nlb() {
    conforms("nlb");
}

/// The binary picks its own nonces and times, so it cannot repeat a recorded request. But every call of every test
/// must pass this verifier.
#[test]
fn the_simulator_accepts_the_recorded_signatures_and_no_others() {
    for vector in items(&golden("signing")["vectors"]) {
        let url = reqwest::Url::parse(&format!("http://127.0.0.1{}", text(&vector["target"]))).unwrap();
        let headers = vector["headers"].as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value));
        let headers = headers.chain(vector.get("authorization").map(|value| ("authorization", value)));
        let mut request = Request {
            method: text(&vector["method"]).parse().unwrap(),
            origin: None,
            path: url.path().to_owned(),
            query: url.query_pairs().into_owned().collect(),
            headers: headers.map(|(name, value)| (name.parse().unwrap(), text(value).parse().unwrap())).collect(),
            body: text(&vector["body"]).into(),
        };
        let (action, secret) = (&vector["action"], text(&vector["secret"]));
        assert!(is_signed_with(&request, secret), "{action}");
        assert!(!is_signed_with(&request, "another secret"), "{action} with another secret");
        request.query.push(("Extra".into(), String::new()));
        assert!(!is_signed_with(&request, secret), "{action} with another parameter");
    }
}

#[test]
fn a_service_gets_the_recorded_hash() {
    // Only a good pass writes the label, and these have none: one redirects to a port that it lacks.
    const NEVER_LABELLED: [&str; 2] = ["strings that look like something else", "being deleted"];
    let mut lab = Alibaba::new(BINARY);
    lab.add_nodes(1);
    lab.start();
    let hashes = golden("hash");
    for vector in items(&hashes["vectors"]).iter().filter(|vector| !NEVER_LABELLED.contains(&text(&vector["case"]))) {
        lab.cluster.create(&vector["service"]);
        let service = lab.wait_address("web");
        assert_eq!(service["metadata"]["labels"][HASH_LABEL], vector["hash"], "{}", vector["case"]);
        lab.cluster.remove_service("web");
    }
}
