use lab::{Agent, object::condition};
use serde_json::{Value, json};

use super::{cel, ignoring, joined, judged, spec, verdict, wait_manifest};

/// Another work, which needs the same evaluator, is served by the same agent process.
fn assert_unharmed(agent: &mut Agent) {
    agent.create_work("good", &judged(agent, "good", &json!({}), &[cel("Ready", "object.kind == 'ConfigMap'")]));
    agent.wait_work_condition("good", "Ready", "True");
    assert!(agent.is_running());
}

#[test]
fn ruinous_cel_is_refused_and_hurts_nothing_else() {
    let mut agent = joined(&[]);
    let cases = [
        ("Endless", format!("{}true{}", "[0,1,2,3,4,5,6,7,8,9].all(x, ".repeat(12), ")".repeat(12))),
        ("Huge", format!("'0123456789'{} == ''", ".replace('', '0123456789')".repeat(12))),
        ("Nested", format!("{}true{}", "(".repeat(5000), ")".repeat(5000))),
        ("Chained", format!("object{} == 1", ".a".repeat(8000))),
        ("Long", "true && ".repeat(10_000) + "true"),
    ];
    let rules = cases.iter().map(|(kind, expression)| cel(kind, expression)).chain([cel("Good", "true")]);
    agent.create_work("bad", &judged(&agent, "bad", &json!({}), &rules.collect::<Vec<_>>()));
    assert_unharmed(&mut agent);

    let manifest = wait_manifest(&agent, "bad", |manifest| verdict(manifest, "Good").starts_with("True"));
    for (kind, _) in cases {
        let found = verdict(&manifest, kind);
        assert!(found.starts_with("False ConditionRuleExpressionError: celExpressions[0]: "), "{kind}: {found}");
    }
}

#[test]
fn ruinous_ignore_fields_fail_only_their_own_manifest() {
    let mut agent = joined(&[]);
    let cases = [
        ("jqPathExpressions", "select(last(range(1e18)))".into(), "of CPU time"),
        ("jqPathExpressions", "def f: 1 + f; select(f)".into(), "it recurses too deeply"),
        ("jqPathExpressions", r#"select("x" * 2000000000)"#.into(), "needs more than 128 MiB"),
        ("jqPathExpressions", format!("{}.a{}", "(".repeat(5000), ")".repeat(5000)), "it nests over 100 brackets"),
        ("jsonPaths", ".a".repeat(5000), "it is longer than 1024 bytes"),
    ];
    for (at, (list, entry, _)) in cases.iter().enumerate() {
        let (name, rule) = (format!("bad-{at}"), ignoring(&json!({"condition": "OnSpokePresent", *list: [entry]})));
        agent.create_work(&name, &spec(&[agent.config_map(&name, &json!({}))], "configmaps", rule));
    }
    assert_unharmed(&mut agent);

    for (at, (_, _, problem)) in cases.iter().enumerate() {
        let found = verdict(&wait_manifest(&agent, &format!("bad-{at}"), |_| true), "Applied");
        assert!(found.starts_with("False AppliedManifestSSAIgnoreFieldError") && found.contains(problem), "{found}");
    }
}

#[test]
fn ruinous_feedback_paths_are_refused_and_hurt_nothing_else() {
    let mut agent = joined(&["--feature-gates=RawFeedbackJsonString=true"]);
    let repeated = |key: &str, times| format!("[{}]", vec![format!("'{key}'"); times].join(","));
    let multiplying = repeated("metadata", 40) + &repeated("ownerReferences", 20) + &format!("[{}0]", "0,".repeat(90));
    let mut paths = vec![
        json!({"name": "good", "path": ".kind"}),
        json!({"name": "wide", "path": multiplying + "..x"}),
        json!({"name": "large", "path": repeated("data", 60) + &repeated("a", 120)}),
    ];
    paths.extend((0..1000).map(|at| json!({"name": format!("copy{at}"), "path": ".data.a"})));
    let config = json!({"feedbackRules": [{"type": "JSONPaths", "jsonPaths": Value::from(paths)}]});
    agent.create_work(
        "bad",
        &spec(&[agent.config_map("bad", &json!({"a": "x".repeat(200_000)}))], "configmaps", config),
    );
    assert_unharmed(&mut agent);

    let manifest = wait_manifest(&agent, "bad", |manifest| condition(manifest, "StatusFeedbackSynced").is_some());
    assert_eq!(manifest["statusFeedback"]["values"][0]["fieldValue"]["string"], "ConfigMap");
    assert_eq!(
        verdict(&manifest, "StatusFeedbackSynced"),
        "False StatusFeedbackSyncFailed: copy5 and those after it: a work's feedback is limited to 1048576 bytes; \
         wide: it visits too many values; large: the value is longer than --max-json-raw-length (1024)"
    );
}
