//! The DiskConfig validator.

use serde_json::json;

use super::{assert_refused, guest};

#[test]
fn a_config_of_nothing_but_defaults_is_accepted_and_works() {
    let tenant = guest("defaults");
    let config = tenant.add_config("db", &json!({"mountPointPattern": null}));
    assert_eq!(config["spec"].get("policy"), None);
    let pod = tenant.dry_run(&tenant.pod("db", &json!({}))).unwrap();
    assert_eq!(pod["spec"]["containers"][0]["volumeMounts"][0]["mountPath"], "/media/discoblocks/db-0");
}

#[test]
fn a_denial_names_the_field_or_what_is_wrong_with_the_class() {
    let tenant = guest("denials");
    tenant.add_class("denials-unlisted", &json!({"provisioner": "unlisted.example"}));
    tenant.add_class("denials-fixed", &json!({"allowVolumeExpansion": null}));
    tenant.add_class(
        "denials-late",
        &json!({"provisioner": "csi.storageos.com", "volumeBindingMode": "WaitForFirstConsumer"}),
    );
    for (spec, words) in [
        (json!({"storageClassName": null}), "spec.storageClassName"),
        (json!({"storageClassName": "denials-absent"}), "no StorageClass denials-absent"),
        (json!({"storageClassName": "a/b"}), "spec.storageClassName"),
        (json!({"storageClassName": "denials-unlisted"}), "unlisted.example"),
        (json!({"storageClassName": "denials-fixed"}), "allowVolumeExpansion"),
        (json!({"storageClassName": "denials-late"}), "volumeBindingMode"),
        (json!({"capacity": "2Gi", "policy": {"maximumCapacityOfDisk": "2G"}}), "spec.capacity"),
        (json!({"mountPointPattern": "/data/$(reboot)"}), "spec.mountPointPattern"),
        (json!({"policy": {"coolDown": "9s"}}), "spec.policy.coolDown"),
        (json!({"policy": {"coolDown": "soon"}}), "spec.policy.coolDown"),
    ] {
        assert_refused(tenant.try_config("data", &spec), words);
    }
    assert_refused(tenant.try_config(&"a".repeat(56), &json!({})), "metadata.name");
    tenant.add_config(&"a".repeat(55), &json!({"capacity": 1_073_741_824, "policy": {"maximumCapacityOfDisk": 0}}));
}

#[test]
fn an_update_may_raise_the_capacity_but_not_move_or_shrink_the_disks() {
    let tenant = guest("updates");
    tenant.add_class("updates-other", &json!({}));
    tenant.add_config("data", &json!({"capacity": "10Gi"}));
    let update = |spec| tenant.cluster.api().patch(&tenant.path("diskconfigs/data"), &json!({"spec": spec}));
    assert_refused(update(json!({"storageClassName": "updates-other"})), "spec.storageClassName");
    assert_refused(update(json!({"mountPointPattern": "/elsewhere"})), "spec.mountPointPattern");
    assert_refused(update(json!({"capacity": "10G"})), "spec.capacity");
    assert_refused(update(json!({"policy": {"coolDown": "1s"}})), "spec.policy.coolDown");
    update(json!({"capacity": "10240Mi"})).unwrap();
    update(json!({"capacity": "11Gi"})).unwrap();
}
