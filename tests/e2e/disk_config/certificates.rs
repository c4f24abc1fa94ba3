//! The webhooks' certificate, from the folder or of deckhand's own making.

use lab::{
    disk::{HOME, Installation, Rights},
    eventually,
    object::bytes,
};
use serde_json::{Value, json};

use super::alone;
use crate::BINARY;

fn bundle(configuration: Option<Value>) -> Option<Vec<u8>> {
    bytes(&configuration?["webhooks"][0]["clientConfig"]["caBundle"])
}

#[test]
fn its_own_certificate_is_renewed_and_only_its_own_bundles_are_kept_current() {
    let mut lab = alone("own-certificate", Rights::All);
    let cluster = &lab.tenant.cluster;
    let secret = format!("/api/v1/namespaces/{HOME}/secrets/discoblocks-webhook-authority");
    cluster.api().delete(&secret).unwrap();
    let strangers = cluster.create(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "another-operator"},
        "webhooks": [{
            "name": "mpod.kb.io",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"service": {"namespace": "other", "name": "hooks", "path": "/mutate-v1-pod"}},
        }],
    }));
    lab.deckhand.flag("--webhook-cert-lifetime=20s");
    lab.deckhand.up();
    let authority = || bytes(&cluster.get(&secret)?["data"]["ca.crt"]);
    let served = lab.deckhand.probe().wait("/").certificate;

    for path in Installation::configurations() {
        let mut configuration = cluster.get(&path).unwrap();
        configuration["webhooks"][0]["clientConfig"]["caBundle"].take();
        cluster.replace(&path, &configuration);
        eventually("the caBundle is back", || bundle(cluster.get(&path)) == authority());
    }
    eventually("a new certificate is served", || lab.deckhand.probe().wait("/").certificate != served);
    lab.deckhand.wait_serving().unwrap();

    let mut replica = Installation::new(cluster, BINARY, Rights::All).unwrap();
    replica.flag("--webhook-cert-lifetime=20s").start();
    let is_shared = || replica.probe().wait("/").certificate == lab.deckhand.probe().wait("/").certificate;
    eventually("a second replica serves the same certificate", is_shared);

    let before = authority();
    cluster.delete(&secret);
    eventually("there is a new authority", || {
        let now = authority();
        now.is_some()
            && now != before
            && Installation::configurations().iter().all(|path| bundle(cluster.get(path)) == now)
    });
    lab.deckhand.wait_serving().unwrap();
    assert!(!lab.deckhand.requests().iter().any(|request| request.name == "another-operator"));
    assert!(!lab.deckhand.log().contains("PRIVATE KEY"));
    cluster.delete(&cluster.path_of(&strangers));
}

#[test]
fn a_pair_in_the_folder_is_served_and_reloaded_under_the_tls_flags() {
    let mut lab = alone("mounted-certificate", Rights::All);
    lab.deckhand.mount_certificate().unwrap();
    lab.deckhand.flag("--tls-min-version=VersionTLS13");
    lab.deckhand.up();
    let served = lab.deckhand.probe().wait("/").certificate;
    assert!(lab.deckhand.probe().versions(&[&rustls::version::TLS12]).get("/").is_err());

    lab.deckhand.mount_certificate().unwrap();
    eventually("the new pair is served", || lab.deckhand.probe().wait("/").certificate != served);
    lab.deckhand.wait_serving().unwrap();
    let requests = lab.deckhand.requests();
    assert!(!requests.iter().any(|request| request.resource == "secrets" || request.resource.contains("webhook")));
}
