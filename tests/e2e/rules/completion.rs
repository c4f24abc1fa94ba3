use lab::{Agent, Onlooker, consistently, eventually, object::manifest_statuses};
use serde_json::{Value, json};

use super::{A_WHILE, cel, joined, spec, verdict, wait_manifest};

fn pod_spec() -> Value {
    json!({"restartPolicy": "Never", "containers": [{"name": "app", "image": "app:1"}]})
}

fn until_complete() -> Value {
    json!({"conditionRules": [{"type": "WellKnownConditions", "condition": "Complete"}]})
}

fn pod(agent: &Agent, name: &str, round: &str) -> Value {
    let metadata = json!({"name": name, "namespace": agent.namespace(), "labels": {"round": round}});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec()})
}

#[test]
fn a_completed_manifest_is_not_applied_again_while_the_others_are() {
    let agent = joined(&[]);
    let work = |round| spec(&[pod(&agent, "done", round), pod(&agent, "busy", round)], "pods", until_complete());
    let path = |rest| agent.workload_path("v1", &format!("pods/{rest}"));
    agent.create_work("w", &work("1"));
    agent.wait_work_condition("w", "Available", "True");
    agent.managed().patch(&path("done/status"), &json!({"status": {"phase": "Succeeded"}}));
    let done = "True ConditionRuleEvaluated: Pod is in phase Succeeded";
    wait_manifest(&agent, "w", |manifest| verdict(manifest, "Complete") == done);

    agent.update_work("w", &work("2"));
    agent.wait_work_condition("w", "Complete", "False");
    let round = |name| agent.managed().get(&path(name)).unwrap()["metadata"]["labels"]["round"].clone();
    assert_eq!([round("done"), round("busy")], ["1", "2"]);

    agent.managed().delete(&path("done"));
    let manifest = wait_manifest(&agent, "w", |manifest| verdict(manifest, "Available").starts_with("False"));
    assert_eq!(verdict(&manifest, "Complete"), done);
    consistently(A_WHILE, "the Pod stays away", || agent.managed().get(&path("done")).is_none());
}

#[test]
fn a_completed_work_is_never_applied_again_and_its_time_to_live_is_left_to_the_hub() {
    let mut agent = joined(&[]);
    let metadata = json!({"name": "once", "namespace": agent.namespace()});
    let template = json!({"template": {"spec": pod_spec()}});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": template});
    let mut config = until_complete();
    config["feedbackRules"] = json!([{"type": "WellKnownStatus"}]);
    let mut work = spec(&[job, agent.config_map("input", &json!({"round": "1"}))], "jobs.batch", config);
    work["deleteOption"] = json!({"propagationPolicy": "Foreground", "ttlSecondsAfterFinished": 0});
    agent.create_work("w", &work);
    agent.wait_work_condition("w", "Complete", "False");

    let (job, input) = (agent.workload_path("batch/v1", "jobs/once"), agent.workload_path("v1", "configmaps/input"));
    let conditions = ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"}));
    let time = "2025-01-01T00:00:00Z";
    let status = json!({"startTime": time, "completionTime": time, "succeeded": 1, "conditions": conditions});
    agent.managed().patch(&format!("{job}/status"), &json!({"status": status}));
    let finished = agent.wait_work_condition("w", "Complete", "True");
    assert_eq!(verdict(&finished, "Complete"), "True ConditionRulesAggregated: Job is finished");
    assert_eq!(
        manifest_statuses(&finished)[0]["statusFeedback"]["values"],
        json!([
            {"name": "JobComplete", "fieldValue": {"type": "String", "string": "True"}},
            {"name": "JobSucceeded", "fieldValue": {"type": "Integer", "integer": 1}},
        ])
    );

    agent.terminate();
    agent.managed().delete(&format!("{job}?propagationPolicy=Background"));
    work["workload"]["manifests"][1]["data"]["round"] = json!("2");
    agent.update_work("w", &work);
    agent.start().wait_work_condition("w", "Available", "False");
    consistently(A_WHILE, "nothing is applied or deleted", || {
        agent.managed().get(&job).is_none()
            && agent.managed().get(&input).is_some_and(|input| input["data"]["round"] == "1")
            && agent.work("w").is_some_and(|work| work["metadata"]["deletionTimestamp"].is_null())
    });

    agent.delete_work("w");
    eventually("the work and its objects are gone", || {
        agent.work("w").is_none() && agent.managed().get(&input).is_none()
    });
}

#[test]
fn a_work_is_applied_again_once_its_completion_rule_is_removed() {
    let mut agent = joined(&[]);
    let work = |round, rules| spec(&[agent.config_map("c", &json!({"round": round}))], "configmaps", rules);
    agent.create_work("w", &work("1", json!({"conditionRules": [cel("Complete", "true")]})));
    agent.wait_work_condition("w", "Complete", "True");

    let edited = work("2", json!({}));
    agent.terminate();
    agent.update_work("w", &edited);
    let plan = Onlooker::new(agent.managed()).plan(crate::BINARY, &[&["agent".to_owned()], agent.flags()].concat());
    assert_eq!(plan.assert_code(3).fields("update ConfigMap"), ["data.round: 1 -> 2"]);
    let path = agent.start().workload_path("v1", "configmaps/c");
    eventually("the edit arrives", || agent.managed().get(&path).is_some_and(|live| live["data"]["round"] == "2"));
}
