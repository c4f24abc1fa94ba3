//! Someone else edits or deletes what the operator made.

use lab::consistently;

use super::*;

#[test]
fn what_is_deleted_comes_back_and_what_is_edited_is_put_right() {
    let (operator, cluster) = (shared(), shared().cluster());
    install(operator, "drift", "Singleton", &json!({}));
    let role = cluster_role_path("drift-work:agent");
    let binding = role.replace("clusterroles", "clusterrolebindings");
    let account = core_path(&namespace_of("drift"), "serviceaccounts", "drift-work-sa");
    for path in [&account, &binding, &agent_path("drift", "agent")] {
        cluster.delete(path);
        eventually(&format!("{path} is back"), || cluster.get(path));
    }

    let rules = cluster.get(&role).unwrap()["rules"].take();
    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    let labels = json!({"open-cluster-management.io/created-by-klusterlet": null, "theirs": "kept"});
    cluster.patch(&role, &json!({"metadata": {"labels": labels}, "rules": everything}));
    let repaired = eventually("the rules are back", || cluster.get(&role).filter(|role| role["rules"] == rules));
    let expected = json!({"open-cluster-management.io/created-by-klusterlet": "drift", "theirs": "kept"});
    assert_eq!(repaired["metadata"]["labels"], expected);

    let spec = agent(operator, "drift", "agent")["spec"].take();
    cluster.patch(&agent_path("drift", "agent"), &json!({"spec": {"template": {"spec": {"hostNetwork": true}}}}));
    eventually("the added field is gone", || agent(operator, "drift", "agent")["spec"] == spec);
}

#[test]
fn a_rollout_restart_and_added_selectors_and_pull_secrets_are_kept() {
    let (operator, cluster) = (shared(), shared().cluster());
    install(operator, "kept", "Singleton", &json!({}));
    let restarted = json!({"annotations": {"kubectl.kubernetes.io/restartedAt": "2026-01-01T00:00:00Z"}});
    let selectors = json!({"clusterRoleSelectors": [{"matchLabels": {"mine": "true"}}]});
    let edits = [
        (agent_path("kept", "agent"), json!({"spec": {"template": {"metadata": restarted}}})),
        (cluster_role_path("kept-work:aggregate"), json!({"aggregationRule": selectors})),
        (
            core_path(&namespace_of("kept"), "serviceaccounts", "kept-work-sa"),
            json!({"imagePullSecrets": [{"name": "a"}]}),
        ),
    ];
    let edited = edits.map(|(path, edit)| (cluster.patch(&path, &edit), path));
    consistently(A_WHILE, "the edits stay", || {
        edited.iter().all(|(object, path)| {
            let now = cluster.get(path).unwrap();
            ["spec", "aggregationRule", "imagePullSecrets"].iter().all(|field| now[field] == object[field])
        })
    });
}

#[test]
fn repairs_slow_down_against_a_writer_that_keeps_undoing_them() {
    let (operator, cluster) = (shared(), shared().cluster());
    install(operator, "fight", "Singleton", &json!({}));
    let replicas = || agent(operator, "fight", "agent")["spec"]["replicas"].take();
    let scale = || cluster.patch(&agent_path("fight", "agent"), &json!({"spec": {"replicas": 7}}));
    for _ in 0..4 {
        scale();
        eventually("the count is repaired", || replicas() == 1);
    }
    scale();
    consistently(A_WHILE, "the fifth repair waits", || replicas() == 7);
    let held = operator.wait_condition("fight", "Applied", "False/KlusterletApplyFailed");
    assert!(text(&held["message"]).contains("fight-agent"), "{held}");
    eventually("an Event says so", || {
        let events = cluster.list("/apis/events.k8s.io/v1/events");
        events.iter().any(|event| event["reason"] == "RepeatedDrift" && event["regarding"]["name"] == "fight")
    });

    install(operator, "fight", "Singleton", &json!({"imagePullSpec": "agent:v2"}));
    assert_eq!(replicas(), 1, "a change that was asked for does not wait");
}
