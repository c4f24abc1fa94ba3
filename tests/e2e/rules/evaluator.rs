//! The child process that runs CEL and jq.

use std::{fs, os::unix::fs::symlink};

use lab::{Agent, Lab, Signal, consistently, eventually};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, kill_process, prlimit};
use serde_json::json;

use super::{A_WHILE, cel, ignoring, joined, judged, spec, verdict, wait_manifest};
use crate::BINARY;

fn pid(id: u32) -> Pid {
    Pid::from_raw(id.try_into().unwrap()).unwrap()
}

/// Zombies too.
fn children(agent: &mut Agent) -> Vec<u32> {
    let parent = agent.process().pid().to_string();
    let ids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    ids.filter(|id| status(*id, "PPid").as_ref() == Some(&parent)).collect()
}

fn status(id: u32, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    Some(status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?.split_whitespace().next()?.into())
}

fn deliver_a_rule(agent: &Agent, name: &str) {
    agent.create_work(name, &judged(agent, name, &json!({}), &[cel("Ready", "object.kind == 'ConfigMap'")]));
}

#[test]
fn the_child_comes_only_for_an_expression_and_leaves_no_process_or_memory() {
    let mut agent = joined(&[]);
    agent.create_work("plain", &judged(&agent, "plain", &json!({}), &[]));
    agent.wait_work_condition("plain", "Available", "True");
    assert_eq!(children(&mut agent), [0_u32; 0]);
    let heap_kib = |agent: &mut Agent| status(agent.process().pid(), "RssAnon").unwrap().parse::<u64>().unwrap();
    let before = heap_kib(&mut agent);

    let thirty_megabytes = format!("['x']{}[0] != ''", ".map(s, s + s)".repeat(25));
    agent.create_work("w", &judged(&agent, "c", &json!({}), &[cel("Ready", &thirty_megabytes)]));
    agent.wait_work_condition("w", "Ready", "True");
    eventually("the child is gone", || children(&mut agent).is_empty());
    consistently(A_WHILE, "it stays away", || children(&mut agent).is_empty());
    assert!(heap_kib(&mut agent) < before + 8 * 1024);
}

#[test]
fn the_child_does_not_outlive_a_killed_agent() {
    let mut agent = joined(&[]);
    deliver_a_rule(&agent, "w");
    let child = eventually("there is a child", || children(&mut agent).pop());
    agent.kill();
    eventually("the child has ended", || status(child, "State").is_none_or(|state| state == "Z"));
}

#[test]
fn the_child_starts_under_the_go_programs_name_without_looking_it_up() {
    let mut agent = Agent::new(&Lab::shared(), BINARY);
    for (name, work) in [("registration-operator", "first"), ("work", "second")] {
        let link = agent.dir().join(name);
        symlink(BINARY, &link).unwrap();
        agent.binary(&link).env("PATH", "");
        if name == "work" {
            keep_only_the_work_flags(&mut agent);
        }
        agent.start().wait_joined();
        eventually("the agent listens", || std::net::TcpStream::connect(agent.port().address()).is_ok());
        fs::remove_file(link).unwrap();
        deliver_a_rule(&agent, work);
        agent.wait_work_condition(work, "Ready", "True");
        agent.terminate();
    }
}

fn keep_only_the_work_flags(agent: &mut Agent) {
    for flag in ["--bootstrap-kubeconfig", "--bootstrap-kubeconfig-secret", "--hub-kubeconfig-secret"] {
        agent.without_flag(flag);
    }
}

#[test]
fn a_child_that_is_kept_waiting_or_killed_changes_no_verdict() {
    let mut agent = joined(&[]);
    deliver_a_rule(&agent, "first");
    agent.wait_work_condition("first", "Ready", "True");
    for (work, signal) in [("paused", Signal::CONT), ("killed", Signal::KILL)] {
        let child = pid(eventually("there is a child", || children(&mut agent).pop()));
        kill_process(child, Signal::STOP).unwrap();
        deliver_a_rule(&agent, work);
        // Longer than an expression may compute.
        consistently(A_WHILE, "there is no verdict yet", || agent.work_condition(work, "Ready").is_none());
        kill_process(child, signal).unwrap();
        assert_eq!(eventually("there is a verdict", || agent.work_condition(work, "Ready"))["status"], "True");
    }
}

#[test]
fn a_verdict_that_the_machine_is_to_blame_for_does_not_last() {
    let mut agent = joined(&[]);
    // The child inherits this limit, which leaves no room for its stack.
    let (id, normal) = (agent.process().pid(), getrlimit(Resource::Data));
    let in_use = status(id, "VmData").unwrap().parse::<u64>().unwrap() * 1024;
    let tight = Rlimit { current: Some(in_use + (8 << 20)), ..normal };
    prlimit(Some(pid(id)), Resource::Data, tight).unwrap();

    let needs_memory = format!("['x']{}[0] != ''", ".map(s, s + s)".repeat(25));
    agent.create_work("rule", &judged(&agent, "rule", &json!({}), &[cel("Ready", &needs_memory)]));
    let rule =
        ignoring(&json!({"condition": "OnSpokePresent", "jqPathExpressions": [r#".data["x" * 50000000 | .[:1]]"#]}));
    agent.create_work("jq", &spec(&[agent.config_map("jq", &json!({}))], "configmaps", rule));
    let found = verdict(&wait_manifest(&agent, "rule", |manifest| verdict(manifest, "Ready") != "absent"), "Ready");
    assert!(!found.starts_with("True"), "{found}");
    agent.wait_work_condition("jq", "Applied", "False");

    prlimit(Some(pid(id)), Resource::Data, normal).unwrap();
    agent.wait_work_condition("rule", "Ready", "True");
    agent.wait_work_condition("jq", "Applied", "True");
}
