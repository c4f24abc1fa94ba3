use lab::alibaba::Alibaba;
use serde_json::json;

use super::{cloud_in_the_past, examine, once, withdraw};
use crate::BINARY;

#[test]
fn all_is_well_until_each_part_breaks() {
    let mut lab = Alibaba::new(BINARY);
    let key = lab.cloud.issue_key(None);
    lab.config_key(Some(&key)).with_routes().flag("--leader-elect");
    examine(&lab.manager).hides(&key.secret).all_pass(
        "settings api api-certificates api-clock permissions lease deletion-brake \
         cloud cloud-clock cloud-credentials cloud-reads route-tables",
    );
    assert_eq!(lab.cloud.calls.writes(), [""; 0]);
    assert!(lab.cluster.requests().iter().all(|it| !it.is_write() || it.resource.ends_with("reviews")));

    let metadata = json!({"namespace": "kube-system", "name": "ccm-brake-routes", "annotations": {"deckhand.io/brake": "Holding 8"}});
    let held =
        lab.cluster.create(&json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}));
    examine(&lab.manager).has("deletion-brake", "failed", "Holding 8");
    lab.cluster
        .patch(&lab.cluster.path_of(&held), &json!({"metadata": {"annotations": {"deckhand.io/brake-state": "?"}}}));
    examine(&lab.manager).has("deletion-brake", "failed", "is damaged: remove it");
    lab.cluster.delete(&lab.cluster.path_of(&held));

    withdraw(&lab.cluster, "deckhand-alibaba", "events");
    once("permissions", "warning", || examine(&lab.manager)).none_fails().has("permissions", "warning", "for Events");
    withdraw(&lab.cluster, "deckhand-alibaba", "services/status");
    lab.cloud.calls.on("nlb:ListLoadBalancers").always().fail(403, "Forbidden.NoPermission");
    lab.config(&json!({"routeTableIDs": "vtb-mistyped"}));
    once("permissions", "failed", || examine(&lab.manager))
        .has("permissions", "failed", "may not patch services/status")
        .has("cloud-reads", "failed", "allow nlb:ListLoadBalancers")
        .has("route-tables", "failed", "vtb-mistyped");
    examine(lab.manager.flag("--controllers=node")).none_fails();

    lab.cloud.revoke_key(&key.id);
    examine(&lab.manager).has("cloud-credentials", "failed", "valid access key").has("cloud-reads", "skipped", "");
    let past = cloud_in_the_past();
    examine(lab.manager.env("ECS_ENDPOINT", past.address().to_string())).has("cloud-clock", "failed", "NTP");
    examine(lab.manager.env("METADATA_ENDPOINT", past.url())).has("cloud", "failed", "cloud config");
    examine(lab.manager.without("--cluster-cidr")).has("settings", "failed", "--cluster-cidr is required");
}
