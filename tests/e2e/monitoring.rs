//! The chart's alerts and panels, and the reference page, against what each role really serves.

use std::{collections::BTreeSet, fs, path::Path};

use lab::{
    Operator, PATIENCE,
    alibaba::Alibaba,
    cloud::Service,
    gce::tenants::Tenants,
    object::{items, text},
    poll,
};
use serde_json::json;

use crate::{
    BINARY,
    runtime::support::{agent, certificate_for, deliver, metrics},
};

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> + Clone {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// Each series that the files' queries select, with the labels that they filter it or group it by.
fn queried(files: &[&str]) -> BTreeSet<(String, Vec<String>)> {
    let mut queried = BTreeSet::new();
    for file in files {
        let file =
            lab::yaml::documents(&read(&format!("charts/deckhand/files/monitoring/{file}.yaml"))).unwrap().remove(0);
        for query in items(&file["alerts"]).iter().chain(items(&file["panels"])).map(|item| text(&item["expr"])) {
            let grouped = query.split("by (").skip(1).flat_map(|rest| words(rest.split(')').next().unwrap()));
            let parts: Vec<_> = query.split("{JOB").collect();
            assert!(parts.len() > 1 && parts.len() == query.split('{').count(), "each series needs JOB: {query}");
            for pair in parts.windows(2) {
                let matchers = pair[1].split('}').next().unwrap().split(',');
                let labels = matchers.filter_map(|matcher| words(matcher).next()).chain(grouped.clone());
                queried.insert((words(pair[0]).next_back().unwrap().into(), labels.map(Into::into).collect()));
            }
        }
    }
    queried
}

/// Waits until `/metrics` holds all that the files ask for. The reference page must list all that it holds.
#[track_caller]
pub fn assert_served(files: &[&str], scrape: impl Fn() -> String) {
    let missing = || {
        let (served, mut queried) = (scrape(), queried(files));
        queried.retain(|(name, labels)| {
            let fits = |line: &str| {
                labels.iter().all(|label| ["{", ","].iter().any(|it| line.contains(&format!("{it}{label}=\""))))
            };
            !served.lines().any(|line| line.split(['{', ' ']).next() == Some(name) && fits(line))
        });
        queried
    };
    poll(PATIENCE, || missing().is_empty());
    assert_eq!(missing(), BTreeSet::new(), "queried, but not served");

    let (page, served) = (read("docs/metrics.md"), scrape());
    for (name, kind) in served.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')) {
        assert!(
            name.starts_with("process_") || page.contains(&format!("| `{name}` | {kind} |")),
            "{name} is not listed"
        );
    }
}

#[test]
fn the_agent_serves_what_the_chart_queries() {
    let mut agent = agent();
    agent.admission().hold_approval();
    agent.with_leader_election().start();
    assert_served(&["agent"], || metrics(&agent));
    agent.admission().approve();
    deliver(agent.wait_joined(), "counted");
    assert_served(&["common", "brake"], || metrics(&agent));
}

#[test]
fn the_operator_serves_what_the_chart_queries() {
    let mut operator = Operator::new(BINARY).unwrap();
    operator.start();
    operator.put_klusterlet("counted", &json!({"clusterName": "cluster1", "deployOption": {"mode": "Singleton"}}));
    let probe = operator.probe().certificate(&certificate_for(operator.cluster(), "admin", &["system:masters"]));
    assert_served(&["common"], || probe.wait("/metrics").body);
}

#[test]
fn gce_serves_what_the_chart_queries() {
    let mut lab = Tenants::new(BINARY);
    lab.add("red");
    lab.add_with("invalid", &json!({"spec": {"authSpec": null}}));
    lab.add_nodes(1);
    lab.cloud.calls.on("forwardingRules.insert").fail(403, "forbidden");
    lab.add_service(&Service::new("shop"));
    lab.flag("--controllers=*,gke-tenant").flag("--leader-elect=true");
    lab.flag("--authorization-always-allow-paths=/metrics").start();
    let scrape = || lab.probe().wait("/metrics").body;
    assert_served(&["common", "brake", "gce"], scrape);
    for sample in [r#"deckhand_gke_tenants{state="failing"} 1"#, r#"deckhand_gke_tenants{state="running"} 1"#] {
        lab::eventually(sample, || scrape().contains(sample));
    }
}

#[test]
fn alibaba_serves_what_the_chart_queries() {
    let mut lab = Alibaba::new(BINARY);
    lab.add_nodes(1);
    lab.flag("--leader-elect=true").start();
    lab.add_balancer(&Service::new("shop"));
    assert_served(&["common", "brake", "alibaba"], || lab.metrics());
}
