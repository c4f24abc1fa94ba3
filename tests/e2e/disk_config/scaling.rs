//! When a claim grows, and when it must not.

use lab::{
    disk::{Health, Tenant, claims_of, request_of},
    eventually,
    object::text,
};
use serde_json::{Value, json};

use super::{SHARED, growing_to, guest, run_with_disk};

/// Once three more have begun, one whole round has seen the present state and acted on it.
#[track_caller]
fn let_rounds_pass(tenant: &Tenant) {
    let before = tenant.cluster.visits(&tenant.name);
    eventually("rounds pass", || tenant.cluster.visits(&tenant.name) >= before + 3);
}

#[test]
fn a_disk_grows_at_the_trigger_as_df_counts_and_says_so() {
    let tenant = guest("growth");
    tenant.add_node("growth-idle", &json!({"tenant": "nobody"}), Health::Good);
    tenant.add_config("data", &growing_to("2Gi", 1));
    let (claim, below) = (run_with_disk(&tenant, "db"), run_with_disk(&tenant, "below"));
    tenant.fill(&below, 79);
    // A real ext4 sample, which is 79% of its capacity.
    let sample = json!({"usedBytes": 94_387_200, "availableBytes": 16_234_496, "capacityBytes": 120_015_872});
    tenant.distort(&claim, Some(sample));

    tenant.wait_size(&claim, "2Gi");
    let event = tenant.wait_event("db", "New capacity");
    let fields =
        ["type", "reason", "action", "reportingController", "reportingInstance"].map(|field| text(&event[field]));
    let reason = format!("New capacity of {claim}: 2Gi");
    assert_eq!(fields, ["Normal", &reason, "PVC Monitor", "49ccccaf.discoblocks.ondat.io", "Discoblocks"]);
    assert_eq!(event["related"]["name"], claim);
    let series = format!(r#"{{operation="resize",resourceName="{claim}",resourceNamespace="growth",size="2Gi"}} 1"#);
    assert!(SHARED.1.metrics().unwrap().contains(&format!("operator_discoblocks_pvc_operation_counter{series}")));
    crate::monitoring::assert_served(&["common", "disk-config"], || SHARED.1.metrics().unwrap());

    assert_eq!(tenant.wait_event("db", "Reached the limits")["type"], "Warning");
    assert_eq!([request_of(&tenant.claim(&claim)), request_of(&tenant.claim(&below))], ["2Gi", "1Gi"]);
    assert_eq!((tenant.claims().len(), tenant.cluster.visits("growth-idle")), (2, 0));
}

#[test]
fn a_pause_a_lagging_resize_and_missing_or_stale_figures_each_hold_a_full_disk() {
    let tenant = guest("held");
    tenant.add_config("data", &growing_to("3Gi", 2));
    let mut paused = growing_to("3Gi", 2);
    (paused["policy"]["pause"], paused["podSelector"]) = (json!(true), json!({"app": "paused"}));
    tenant.add_config("paused", &paused);
    let paused = claims_of(&tenant.run("paused", &json!({"metadata": {"labels": {"app": "paused"}}}))).remove(0);
    let [lagging, missing, stale] = ["lagging", "missing", "stale"].map(|pod| run_with_disk(&tenant, pod));

    tenant.stall_resizes(true);
    let larger = json!({"spec": {"resources": {"requests": {"storage": "3Gi"}}}});
    tenant.patch(&format!("persistentvolumeclaims/{lagging}"), &larger);
    tenant.distort(&missing, Some(json!({"availableBytes": Value::Null})));
    tenant.distort(&stale, Some(json!({"time": "2020-01-01T00:00:00Z"})));
    let all = [&paused, &lagging, &missing, &stale];
    all.into_iter().for_each(|claim| tenant.fill(claim, 91));
    ["missing", "stale"].into_iter().for_each(|pod| drop(tenant.wait_event(pod, "Failed to find metrics")));
    let_rounds_pass(&tenant);
    assert_eq!(all.map(|claim| request_of(&tenant.claim(claim)).to_owned()), ["1Gi", "3Gi", "1Gi", "1Gi"]);
    assert_eq!(tenant.claims().len(), 4);

    tenant.stall_resizes(false);
    tenant.patch("diskconfigs/paused", &json!({"spec": {"policy": {"pause": false}}}));
    [&missing, &stale].into_iter().for_each(|claim| tenant.distort(claim, None));
    [&paused, &missing, &stale].into_iter().for_each(|claim| tenant.wait_size(claim, "2Gi"));
}
