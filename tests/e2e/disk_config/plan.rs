//! `deckhand plan disk-config`.

use std::sync::Arc;

use lab::{
    Onlooker, Preview,
    disk::{Cluster, HOME, Installation, Rights, Tenant},
    eventually,
};
use serde_json::json;

use super::{QUICK_ROUNDS, growing_to, run_with_disk};
use crate::BINARY;

fn plan(onlooker: &Onlooker<'_>) -> Preview {
    let preview = onlooker.plan(BINARY, &["disk-config", &format!("--leader-election-namespace={HOME}")]);
    // The second is the start of any PEM block, in base64, and only a caBundle may show one.
    assert!(!preview.output.contains("PRIVATE KEY") && !preview.output.contains("LS0tLS1CRUdJTiBQUklWQVRF"));
    preview
}

/// The plan covers the whole cluster, so it needs one with nothing of other tests in it.
#[test]
fn the_plan_foretells_the_certificate_a_larger_disk_a_release_and_a_clean_up() {
    let cluster = Arc::new(Cluster::start().unwrap());
    let (mut deckhand, onlooker) = (Installation::new(&cluster, BINARY, Rights::All).unwrap(), Onlooker::new(&cluster));
    let first = plan(&onlooker);
    assert!(first.assert_code(3).fields("create Secret").contains(&"data.tls.key: none -> (hidden)".to_owned()));
    assert!(
        first.fields("update MutatingWebhookConfiguration")[0]
            .starts_with("webhooks[mpod.kb.io].clientConfig.caBundle")
    );

    deckhand.flag(QUICK_ROUNDS);
    deckhand.up();
    let (tenant, leaver) = (Tenant::new(&cluster, "shop"), Tenant::new(&cluster, "leaver"));
    tenant.add_config("data", &growing_to("2Gi", 1));
    leaver.add_config("data", &json!({}));
    let (claim, left) = (run_with_disk(&tenant, "db"), run_with_disk(&leaver, "db"));
    tenant.fill(&claim, 10);
    eventually("the cool-down is over", || cluster.visits("shop") > 0);
    plan(&onlooker).assert_code(0);
    deckhand.terminate();
    tenant.distort(&claim, Some(json!({"time": "2020-01-01T00:00:00Z"})));
    let blind = plan(&onlooker);
    blind.assert_unread("no recent figures");
    assert!(blind.json["groups"].to_string().contains("Failed to find metrics"), "{}", blind.output);
    tenant.distort(&claim, None);
    onlooker.plan(BINARY, &["disk-config", "--tls-cipher-suites=TLS_RSA_WITH_RC4_128_SHA"]).assert_unread("suite");

    tenant.fill(&claim, 90);
    leaver.remove("diskconfigs/data");
    let job = cluster.create(&json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "namespace": HOME,
            "name": "done",
            "labels": {"app": "discoblocks"},
            "annotations": {"discoblocks/operation": "resize", "discoblocks/namespace": "shop", "discoblocks/pvc": claim},
        },
        "spec": {"template": {
            "metadata": {"labels": {"app.kubernetes.io/name": "deckhand"}},
            "spec": {"nodeName": "shop", "restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]},
        }},
    }));
    let job = cluster.path_of(&job);
    eventually("the Job has ended", || cluster.get(&job).is_some_and(|job| lab::object::is_true(&job, "Complete")));
    let (preview, earlier) = (plan(&onlooker), deckhand.requests().len());
    let expected = [
        format!("DiskConfig leaver/data: update PersistentVolumeClaim leaver/{left}"),
        format!("DiskConfig shop/data: update PersistentVolumeClaim shop/{claim}"),
        "DiskConfigs : update StorageClass leaver".to_owned(),
        format!("PersistentVolumeClaim shop/{claim}: delete Job {HOME}/done"),
    ];
    assert_eq!(preview.assert_code(3).headlines(), expected, "{}", preview.output);
    assert!(
        preview
            .fields("update PersistentVolumeClaim shop")
            .contains(&"spec.resources.requests.storage: 1Gi -> 2Gi".into())
    );

    let groups =
        ["discoblocks.ondat.io", "storage.k8s.io", "batch", "admissionregistration.k8s.io"].map(|group| (group, "*"));
    let all =
        [&groups[..], &["pods", "persistentvolumeclaims", "secrets", "nodes/proxy"].map(|resource| ("", resource))]
            .concat();
    for denied in [("", "nodes/proxy"), ("", "pods"), ("discoblocks.ondat.io", "*")] {
        let rest: Vec<_> = all.iter().copied().filter(|right| *right != denied).collect();
        plan(&Onlooker::of(&cluster, &rest)).assert_unread("forbidden");
    }

    deckhand.start();
    tenant.wait_size(&claim, "2Gi");
    eventually("nothing is left to do", || plan(&onlooker).code == 0);
    preview.assert_made_by(&deckhand.requests()[earlier..]);
}
