use std::{fs, sync::Arc, time::SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use lab::{
    Credential, Subject,
    disk::{Cluster, HOME, Installation, Rights, Tenant},
    eventually,
};
use serde_json::json;

use super::{DAY, examine, expired_certificate, once, once_saying};
use crate::BINARY;

#[test]
fn the_way_to_the_webhooks_and_the_classes_are_checked() {
    let cluster = Arc::new(Cluster::start().unwrap());
    let swapped = Installation::new(&cluster, BINARY, Rights::Inherited).unwrap();
    once("storage-classes", "warning", || examine(&swapped))
        .has("permissions", "failed", "get nodes/proxy")
        .has("permissions", "failed", "added-rbac.yaml")
        .has("storage-classes", "warning", "no StorageClass");

    let mut deckhand = Installation::new(&cluster, BINARY, Rights::All).unwrap();
    let mut laptop = Installation::new(&cluster, BINARY, Rights::None).unwrap();
    let admin = Subject::new("operator", &["system:masters"]);
    let now = SystemTime::now();
    let identity = cluster.issue_certificate(&admin, now - DAY..now + 100 * DAY);
    laptop.log_in(&cluster.kubeconfig(Credential::Certificate(identity)));
    examine(&laptop)
        .has("webhook-certificate", "warning", "has not issued one")
        .has("webhook-ca-bundle", "failed", "is empty")
        .has("webhook-endpoints", "failed", "no ready endpoint")
        .has("validating-webhook", "failed", "failed calling webhook")
        .has("mutating-webhook", "failed", "failed calling webhook");

    deckhand.up();
    let tenant = Tenant::new(&cluster, "shop");
    tenant.add_class("spare", &json!({}));
    tenant.add_config("data", &json!({}));
    let labels = json!({"kubernetes.io/service-name": "discoblocks-webhook-service"});
    cluster.create(&json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"namespace": HOME, "name": "webhooks", "labels": labels},
        "addressType": "IPv4",
        "endpoints": [{"addresses": ["192.0.2.7"], "conditions": {"ready": true}}],
    }));
    examine(&laptop).hides("PRIVATE KEY").all_pass(
        "settings api api-certificates api-clock permissions crds lease storage-classes webhook-certificate \
         tls-profile webhook-configuration webhook-ca-bundle webhook-endpoints validating-webhook mutating-webhook",
    );
    assert!(cluster.list(&format!("/api/v1/namespaces/{HOME}/pods")).is_empty());
    examine(&deckhand).none_fails().has("permissions", "ok", "").has("validating-webhook", "skipped", "forbidden");

    deckhand.kill();
    let unentitled = Installation::new(&cluster, BINARY, Rights::None).unwrap();
    unentitled.mount_certificate().unwrap();
    let blind = unentitled.successor("blind");
    eventually("both webhooks refuse for want of a read", || {
        let checks = examine(&laptop);
        ["mutating-webhook", "validating-webhook"]
            .into_iter()
            .filter_map(|name| checks.find(name))
            .all(|check| check["status"] == "failed" && check["detail"].to_string().contains("cannot read"))
    });
    drop(blind);

    let class = "/apis/storage.k8s.io/v1/storageclasses/shop";
    cluster.patch(class, &json!({"allowVolumeExpansion": false}));
    let [validating, mutating] = Installation::configurations();
    let mut configuration = cluster.get(&validating).unwrap();
    configuration["webhooks"][0]["failurePolicy"] = json!("Ignore");
    configuration["webhooks"][0]["clientConfig"]["caBundle"] = json!(BASE64_STANDARD.encode(cluster.authority()));
    cluster.replace(&validating, &configuration);
    once("validating-webhook", "failed", || examine(&laptop))
        .has("storage-classes", "failed", "shop, of DiskConfig shop/data, needs allowVolumeExpansion")
        .has("webhook-ca-bundle", "failed", "does not vouch");

    let expired = expired_certificate(&cluster, &admin);
    fs::write(laptop.dir().join("tls.crt"), expired.certificate).unwrap();
    fs::write(laptop.dir().join("tls.key"), expired.key).unwrap();
    cluster.delete(&mutating);
    examine(laptop.flag("--webhook-cert-dir=.").env("SUPPORTED_CSI_DRIVERS", "another"))
        .has("storage-classes", "failed", "not in SUPPORTED_CSI_DRIVERS")
        .has("webhook-certificate", "failed", "expired")
        .has("webhook-configuration", "failed", "mpod.kb.io");
    cluster.patch(class, &json!({"metadata": {"finalizers": null}}));
    cluster.delete(class);
    once_saying("validating-webhook", "failed", "would store", || examine(&laptop))
        .has("storage-classes", "failed", "does not exist")
        .has("validating-webhook", "failed", "would store");
}
