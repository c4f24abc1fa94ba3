//! The controller `gkenetworkparamset`.

use std::{thread::sleep, time::Duration};

use lab::{
    cloud::Node,
    consistently, eventually,
    gce::{
        Gce, NETWORK, SUBNETWORK, ZONES,
        gke::{message, network, param_set},
    },
    object::{conditions, is_true},
};
use serde_json::{Value, json};

use super::{super::gce, assert_quiet_restart, blue, networked, red, wait_metric};

const FINALIZER: &str = "networking.gke.io/gnp-controller";
const ATTACHMENT: &str = "projects/p/regions/r/networkAttachments/partner";

#[track_caller]
fn wait_set(gce: &Gce, name: &str, reason: &str) -> Value {
    gce.wait_gke_reason(&format!("gkenetworkparamsets/{name}"), reason)
}

fn with(mut spec: Value, changes: &Value) -> Value {
    lab::cloud::merge(&mut spec, changes);
    spec
}

#[test]
fn an_invalid_set_names_its_field_and_recovers_when_it_is_mended() {
    let mut gce = networked();
    gce.start();
    let cases = [
        (with(blue(&["a"]), &json!({"vpcSubnet": null})), "GNPConfigInvalid", "spec.vpcSubnet"),
        (json!({"networkAttachment": ATTACHMENT, "deviceMode": "RDMA"}), "GNPConfigInvalid", "remove spec.deviceMode"),
        (json!({"networkAttachment": "partner"}), "NetworkAttachmentInvalid", "spec.networkAttachment"),
        (blue(&[]), "SecondaryRangeAndDeviceModeUnspecified", "spec.podIPv4Ranges"),
        (with(blue(&["a"]), &json!({"deviceMode": "RDMA"})), "DeviceModeCantBeUsedWithSecondaryRange", "spec.device"),
        (with(blue(&["a"]), &json!({"vpcSubnet": "gone"})), "SubnetNotFound", "spec.vpcSubnet"),
        (with(blue(&["a"]), &json!({"vpcSubnet": "../subnetworks/blue"})), "SubnetNotFound", "spec.vpcSubnet"),
        (with(blue(&["a"]), &json!({"vpc": "gone"})), "VPCNotFound", "spec.vpc:"),
        (blue(&["a", "z"]), "SecondaryRangeNotFound", r#"rangeNames: subnetwork "blue" has no secondary range "z""#),
        (with(red(), &json!({"vpc": NETWORK})), "DeviceModeCantUseDefaultVPC", "spec.vpc "),
    ];
    for (index, (spec, reason, words)) in cases.iter().enumerate() {
        gce.cluster.create(&param_set(&format!("s{index}"), spec));
        let set = wait_set(&gce, &format!("s{index}"), reason);
        assert!(!is_true(&set, "Ready") && message(&set).contains(words), "{set}");
        assert_eq!(set["metadata"]["finalizers"], json!([FINALIZER]));
    }
    wait_metric(&gce, r#"gkenetworkparamset_controller_gnp_object_total{status="false",type="RDMA"} 2"#);

    gce.patch_gke("gkenetworkparamsets/s8", &json!({"spec": with(blue(&["b", "a"]), &json!({"newer": "kept"}))}));
    let mended = wait_set(&gce, "s8", "GNPReady");
    assert_eq!(mended["status"]["podCIDRs"]["cidrBlocks"], json!(["172.16.0.0/16", "172.17.0.0/16"]));
    assert_eq!(mended["spec"]["newer"], "kept");

    // Objects' ages are in whole seconds.
    sleep(Duration::from_secs(1));
    gce.cluster.create(&param_set("younger", &red()));
    assert!(message(&wait_set(&gce, "younger", "DeviceModeSubnetAlreadyInUse")).contains("s9"));
    gce.delete_gke("gkenetworkparamsets/s9");
    assert_eq!(wait_set(&gce, "younger", "GNPReady")["status"]["podCIDRs"]["cidrBlocks"], json!(["10.2.0.0/24"]));
    assert_quiet_restart(&mut gce, "subnetworks.get");
}

#[test]
fn a_network_learns_whether_its_set_suits_it_and_holds_the_set_while_it_uses_it() {
    let mut gce = networked();
    gce.start();
    let attachment = json!({"networkAttachment": ATTACHMENT});
    for (name, spec, kind, reason) in [
        ("l3", blue(&["a"]), "L3", "GNPParamsReady"),
        ("psc", attachment.clone(), "L3", "GNPParamsReady"),
        ("no-device", blue(&["b"]), "Device", "DeviceModeMissing"),
        ("no-ranges", red(), "L3", "L3SecondaryMissing"),
        ("psc-device", attachment, "Device", "NetworkAttachmentUnsupported"),
    ] {
        gce.cluster.create(&network(name, kind));
        gce.wait_gke_reason(&format!("networks/{name}"), "GNPDeleted");
        gce.cluster.create(&param_set(name, &spec));
        gce.wait_gke_reason(&format!("networks/{name}"), reason);
        let user = if reason == "GNPParamsReady" { name } else { "" };
        assert_eq!(wait_set(&gce, name, "GNPReady")["status"]["networkName"], user);
    }

    gce.set_network_ready("l3", "True");
    gce.patch_gke("gkenetworkparamsets/l3", &json!({"spec": blue(&["gone"])}));
    let broken = wait_set(&gce, "l3", "SecondaryRangeNotFound");
    assert_eq!(broken["status"]["podCIDRs"]["cidrBlocks"], json!(["172.16.0.0/16"]));
    assert!(is_true(&gce.gke("networks/l3").unwrap(), "ParamsReady"));

    ["l3", "psc", "no-device"].iter().for_each(|name| gce.delete_gke(&format!("gkenetworkparamsets/{name}")));
    gce.wait_gke_reason("networks/no-device", "GNPDeleted");
    let exists = |name| gce.gke(&format!("gkenetworkparamsets/{name}")).is_some();
    consistently(Duration::from_millis(300), "the sets in use stay", || exists("l3") && exists("psc"));
    gce.delete_gke("networks/psc");
    gce.patch_gke("networks/l3", &json!({"spec": {"parametersRef": {"name": "no-ranges"}}}));
    eventually("both sets are gone", || !exists("l3") && !exists("psc"));
    assert!(is_true(&gce.wait_gke_reason("networks/l3", "L3SecondaryMissing"), "Ready"));
}

#[test]
fn a_deleted_set_stays_until_the_last_of_its_networks_has_gone() {
    let mut gce = networked();
    gce.cluster.create(&param_set("first", &blue(&["a"])));
    gce.cluster.create(&network("first", "L3"));
    gce.start().wait_gke_reason("networks/first", "GNPParamsReady");
    gce.cluster.create(&with(network("second", "L3"), &json!({"spec": {"parametersRef": {"name": "first"}}})));
    gce.wait_gke_reason("networks/second", "GNPParamsReady");

    gce.delete_gke("gkenetworkparamsets/first");
    gce.delete_gke("networks/first");
    let exists = || gce.gke("gkenetworkparamsets/first").is_some();
    consistently(Duration::from_millis(500), "the set stays", exists);
    gce.delete_gke("networks/second");
    eventually("the set is gone", || !exists());
}

#[test]
fn a_set_that_never_served_is_not_held_by_what_another_told_the_network() {
    let mut gce = networked();
    gce.cluster.create(&param_set("first", &blue(&["a"])));
    gce.cluster.create(&param_set("mistyped", &blue(&["gone"])));
    gce.cluster.create(&network("first", "L3"));
    gce.start().wait_gke_reason("networks/first", "GNPParamsReady");
    wait_set(&gce, "mistyped", "SecondaryRangeNotFound");
    gce.patch_gke("networks/first", &json!({"spec": {"parametersRef": {"name": "mistyped"}}}));
    gce.delete_gke("gkenetworkparamsets/mistyped");
    gce.wait_gke_reason("networks/first", "GNPDeleted");
}

#[test]
fn a_refused_write_is_told_on_the_set() {
    let mut gce = networked();
    let rule = json!({"apiGroups": ["networking.gke.io"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["gkenetworkparamsets"]});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "object.metadata.name != 'frozen'"}]});
    let binding = json!({"policyName": "frozen", "validationActions": ["Deny"]});
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)] {
        let object = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "frozen"}, "spec": spec});
        gce.cluster.api().apply(&object).unwrap();
    }
    let path = gce.cluster.path_of(&gce.cluster.create(&param_set("frozen", &red())));
    eventually("the policy is in force", || {
        gce.cluster.api().patch(&path, &json!({"metadata": {"labels": {"a": "b"}}})).is_err()
    });
    gce.start().cluster.wait_event_saying("frozen", "SyncFailed", "ValidatingAdmissionPolicy 'frozen'");
}

#[test]
fn a_cloud_that_does_not_answer_changes_no_status_and_holds_up_no_other_set() {
    let mut gce = networked();
    gce.cluster.create(&param_set("blue", &blue(&["a"])));
    wait_set(gce.start(), "blue", "GNPReady");
    let outage = gce.cloud.calls.on("subnetworks.get").target("blue").always().fail(403, "forbidden");
    gce.cluster.create(&param_set("new", &blue(&["b"])));
    gce.restart().cluster.wait_event_saying("blue", "ValidationFailed", "403");
    gce.cluster.create(&param_set("red", &red()));
    wait_set(&gce, "red", "GNPReady");
    assert!(is_true(&gce.gke("gkenetworkparamsets/blue").unwrap(), "Ready"));
    let new =
        gce.wait_gke("gkenetworkparamsets/new", "it is held", |set| set["metadata"]["finalizers"][0] == FINALIZER);
    assert_eq!(conditions(&new).len(), 0);
    outage.clear();
    wait_set(&gce, "new", "GNPReady");
}

#[test]
fn the_default_set_follows_the_cluster_and_its_node_pools_unless_the_addon_manager_owns_it() {
    const SET: &str = "gkenetworkparamsets/default";
    let wait_ranges = |gce: &Gce, names: Value, blocks: Value| {
        gce.wait_gke(SET, "it has the ranges", |set| {
            set["spec"]["podIPv4Ranges"]["rangeNames"] == names && set["status"]["podCIDRs"]["cidrBlocks"] == blocks
        });
        gce.wait_gke_reason("networks/default", "GNPParamsReady");
    };
    let mut gce = networked();
    gce.cluster.create(&network("default", "L3"));
    gce.cluster.create(&param_set("default", &red()));
    gce.flag("--dry-run").start().manager.wait_log("spec.vpc red-net -> demo-net");
    assert_eq!(gce.gke_writes(), [""; 0]);

    gce.manager.without("--dry-run");
    wait_ranges(gce.restart(), json!(["pods"]), json!(["10.128.0.0/14"]));
    let set = gce.gke(SET).unwrap();
    assert_eq!(
        set["spec"],
        json!({"vpc": NETWORK, "vpcSubnet": SUBNETWORK, "podIPv4Ranges": {"rangeNames": ["pods"]}})
    );
    assert_eq!(set["metadata"]["labels"], json!({"addonmanager.kubernetes.io/mode": "EnsureExists"}));
    assert_eq!(set["metadata"]["annotations"]["components.gke.io/layer"], "addon");
    assert_quiet_restart(&mut gce, "subnetworks.get");

    gce.cluster.create(&Node::new("n1").initialized().label("cloud.google.com/gke-np-default-pod-range", "more"));
    wait_ranges(&gce, json!(["pods", "more"]), json!(["10.128.0.0/14", "10.132.0.0/16"]));
    let order = ["networks/status", "gkenetworkparamsets", "gkenetworkparamsets/status", "networks/status"];
    eventually("the Network was told first", || gce.gke_writes() == order.map(|it| format!("update {it} default")));
    gce.cluster.delete_node("n1");
    wait_ranges(&gce, json!(["pods"]), json!(["10.128.0.0/14"]));

    gce.flag("--cluster-cidr=10.200.0.0/14").restart();
    gce.cluster.wait_event_saying("default", "ValidationFailed", "--cluster-cidr 10.200.0.0/14");
    let labels = json!({"addonmanager.kubernetes.io/mode": "Reconcile"});
    gce.patch_gke(SET, &json!({"metadata": {"labels": labels}, "spec": blue(&["b"])}));
    wait_ranges(&gce, json!(["b"]), json!(["172.17.0.0/16"]));
}

#[test]
fn it_waits_for_its_crds_and_reads_only_the_subnetwork_of_a_shared_vpc() {
    let mut gce = gce();
    gce.uninstall_gke();
    gce.shared_vpc().with_gke_networking().add_node("n1", ZONES[0]);
    gce.start().cluster.wait_initialized("n1");
    gce.manager.wait_log("cannot watch");

    gce.install_gke();
    gce.add_subnet("red-net", "red", "10.2.0.0/24", &[]);
    gce.cluster.create(&param_set("red", &red()));
    wait_set(&gce, "red", "GNPReady");
    assert_eq!(gce.cloud.calls.count("networks.get"), 0);
}
