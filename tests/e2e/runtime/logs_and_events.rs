//! Log formats and levels, and Events that repeat.

use lab::{eventually, object};
use serde_json::Value;

use super::support::{agent, events, joined, run, set_cluster_condition, wait_cluster_condition};

#[test]
fn every_json_log_line_is_an_object_with_fields() {
    let mut agent = agent();
    agent.flag("--logging-format=json").flag("-v=6").start().wait_joined().terminate();
    let lines: Vec<Value> = agent.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| ["timestamp", "level", "message"].iter().all(|key| line[key].is_string())));
    assert!(lines.iter().any(|line| line["message"] == "registering" && line["cluster"] == agent.cluster_name()));
    assert!(lines.iter().any(|line| line["message"] == "request" && line["status"] == 200));

    let failure: Value = serde_json::from_str(&run("agent --logging-format=json").output).unwrap();
    assert_eq!(failure["level"], "ERROR");
}

#[test]
fn the_most_verbose_log_holds_no_key_or_token() {
    let mut agent = agent();
    agent.flag("-v=10").start().wait_joined().terminate();
    let (log, key) = (agent.log(), agent.hub_secret().unwrap()["data"]["tls.key"].take());
    let pem = String::from_utf8(object::bytes(&key).unwrap()).unwrap();
    // Every JWT begins with `eyJ`.
    for secret in [object::text(&key), pem.lines().nth(1).unwrap(), "eyJ"] {
        assert!(!log.contains(secret), "{secret}");
    }
}

#[test]
fn a_repeated_event_raises_the_count_on_the_first() {
    let agent = joined();
    let available = || events(agent.hub(), agent.cluster_name(), "Available");
    eventually("the first Event is there", || available().len() == 1);
    set_cluster_condition(&agent, "ManagedClusterConditionAvailable", "Unknown");
    wait_cluster_condition(&agent, "ManagedClusterConditionAvailable", "ManagedClusterAvailable");
    eventually("the Event is counted", || available()[0]["series"]["count"] == 2);
    assert_eq!(available().len(), 1);
    assert!(!agent.log().contains("DEBUG"));
}
