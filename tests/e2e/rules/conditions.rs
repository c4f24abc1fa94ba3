use lab::object::manifest_statuses;
use serde_json::json;

use super::{cel, deployment, joined, judged, spec, verdict, wait_manifest};

#[test]
fn a_cel_condition_follows_the_object() {
    let agent = joined(&[]);
    let rule = json!({
        "type": "CEL",
        "condition": "Ready",
        "celExpressions": ["has(object.status.readyReplicas)", "object.status.readyReplicas == object.spec.replicas"],
        "messageExpression": "result ? 'all up' : '%d of %d'.format([object.status.?readyReplicas.orValue(0), object.spec.replicas])",
    });
    agent
        .create_work("web", &spec(&[deployment(&agent, "web")], "deployments.apps", json!({"conditionRules": [rule]})));
    wait_manifest(&agent, "web", |manifest| verdict(manifest, "Ready") == "False ConditionRuleEvaluated: 0 of 3");

    for (ready, expected) in [(2, "False ConditionRuleEvaluated: 2 of 3"), (3, "True ConditionRuleEvaluated: all up")] {
        let status = json!({"status": {"replicas": 3, "readyReplicas": ready}});
        agent.managed().patch(&agent.workload_path("apps/v1", "deployments/web/status"), &status);
        wait_manifest(&agent, "web", |manifest| verdict(manifest, "Ready") == expected);
    }
    let work = agent.wait_work_condition("web", "Ready", "True");
    assert_eq!(verdict(&work, "Ready"), "True ConditionRulesAggregated: all up");
}

#[test]
fn conditions_add_up_on_the_work_and_leave_with_their_rules() {
    let agent = joined(&[]);
    let manifests = [agent.config_map("a", &json!({"up": "yes"})), agent.config_map("b", &json!({"up": "no"}))];
    let rules = ["Ready", "Progressing"].map(|kind| cel(kind, "object.data.up == 'yes'"));
    agent.create_work("w", &spec(&manifests, "configmaps", json!({"conditionRules": rules})));
    agent.wait_work_condition("w", "Progressing", "True");
    let work = agent.wait_work_condition("w", "Ready", "False");
    assert_eq!(
        manifest_statuses(&work).iter().map(|manifest| verdict(manifest, "Ready")).collect::<Vec<_>>(),
        ["True ConditionRuleEvaluated: Manifest is Ready", "False ConditionRuleEvaluated: Manifest is not Ready"]
    );

    agent.update_work("w", &spec(&manifests, "configmaps", json!({"conditionRules": [rules[1]]})));
    let work = agent.wait_work_condition("w", "Progressing", "True");
    for holder in manifest_statuses(&work).iter().chain([&work]) {
        assert_eq!(verdict(holder, "Ready"), "absent");
    }
}

#[test]
fn a_bad_expression_is_reported_in_its_own_condition() {
    let agent = joined(&[]);
    let mut bad_message = cel("BadMessage", "true");
    bad_message["messageExpression"] = json!("1");
    let rules = [
        cel("Syntax", "object.data.a =="),
        cel("Misspelt", "true || objekt.data.a == '1'"),
        cel("Missing", "object.data.b == '1'"),
        cel("NotBool", "object.data.a"),
        cel("not a type", "true"),
        bad_message,
        cel("Good", "object.data.a == '1'"),
    ];
    agent.create_work("w", &judged(&agent, "c", &json!({"a": "1"}), &rules));
    agent.wait_work_condition("w", "Good", "True");
    let work = agent.wait_work_condition("w", "Applied", "True");

    let manifest = &manifest_statuses(&work)[0];
    for (kind, problem) in [
        ("Syntax", "line 1, column 17"),
        ("Misspelt", "undeclared reference to 'objekt'"),
        ("Missing", "no such key: b"),
        ("NotBool", "its result has type string, not bool"),
    ] {
        let found = verdict(manifest, kind);
        assert!(
            found.starts_with(&format!("False ConditionRuleExpressionError: celExpressions[0]: {problem}")),
            "{found}"
        );
    }
    let expected = "True ConditionRuleEvaluated: messageExpression: its result has type int, not string";
    assert_eq!(verdict(manifest, "BadMessage"), expected);
}

#[test]
fn a_failing_expression_does_not_give_a_secret_away() {
    let agent = joined(&["-v=9"]);
    let metadata = json!({"name": "s", "namespace": agent.namespace()});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"key": "aHVudGVyMg=="}});
    let rules = [cel("A", "int(object.data.key) > 0"), cel("B", "object.data[object.data.key] == ''")];
    agent.create_work("w", &spec(&[secret], "secrets", json!({"conditionRules": rules})));
    let work = agent.wait_work_condition("w", "B", "False");
    for told in [work["status"].to_string(), agent.log()] {
        assert!(!told.contains("aHVudGVyMg") && !told.contains("hunter2"), "{told}");
    }
}
