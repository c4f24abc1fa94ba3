//! The agent's memory under the loads that it is meant to bear.

use std::path::Path;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lab::{Agent, Lab};
use serde_json::{Value, json};

use crate::meter::Meter;
use crate::scenario::{Figure, Metric, PEAK_ANONYMOUS, PEAK_RSS, TIME_TO_CONVERGE, Unit};

const LASTING: Metric = Metric::new("Anonymous memory afterwards", Unit::Mebibytes);
const SETTLE: Duration = Duration::from_secs(10);
const STRANGERS: usize = 50_000;
const KINDS: usize = 100;

/// Prepares the managed cluster, and returns the manifests of the one work.
type Load = fn(&Agent) -> Result<Vec<Value>>;

pub fn measure(program: &Path) -> Result<Vec<(&'static str, [Figure; 4])>> {
    let loads: [(&str, Load); 4] = [
        ("A ConfigMap and a Secret", |agent| Ok(pair(agent, "ours", 10).into())),
        ("The same, among 50,000 others", among_strangers),
        ("A work of 500 KB", |agent| Ok((0..25).flat_map(|at| pair(agent, &format!("big-{at}"), 9_900)).collect())),
        ("A work of 100 kinds", many_kinds),
    ];
    let run = |(name, load)| {
        eprintln!("Measuring: {name}");
        Ok((name, under(program, load).with_context(|| format!("measure: {name}"))?))
    };
    loads.into_iter().map(run).collect()
}

fn under(program: &Path, load: Load) -> Result<[Figure; 4]> {
    let mut agent = Agent::named(&Lab::start()?, program, "bench")?;
    agent.create_work("load", &json!({"workload": {"manifests": load(&agent)?}}));
    let start = Instant::now();
    agent.try_start()?;
    let meter = Meter::start(agent.process().pid());
    agent.wait_work_condition("load", "Available", "True");
    let converged = start.elapsed();
    sleep(SETTLE);
    let lasting = meter.anonymous_now()?;
    let peaks = meter.finish()?;
    Ok([
        PEAK_RSS.is(peaks.resident),
        PEAK_ANONYMOUS.is(peaks.anonymous),
        LASTING.is(lasting),
        TIME_TO_CONVERGE.took(converged),
    ])
}

/// A ConfigMap and a Secret of about `bytes` each.
fn pair(agent: &Agent, name: &str, bytes: usize) -> [Value; 2] {
    let config_map = agent.config_map(name, &json!({"filler": "AAAA".repeat(bytes / 4)}));
    let mut secret = config_map.clone();
    secret["kind"] = json!("Secret");
    [config_map, secret]
}

/// They are in the work's own namespace, where its watches cannot miss them.
fn among_strangers(agent: &Agent) -> Result<Vec<Value>> {
    const WRITERS: usize = 4;
    let write = |first: usize| {
        let mut objects =
            (first..STRANGERS / 2).step_by(WRITERS).flat_map(|at| pair(agent, &format!("other-{at}"), 1000));
        objects.try_for_each(|object| agent.managed().api().create(&object).map(drop))
    };
    thread::scope(|scope| {
        let writers: Vec<_> = (0..WRITERS).map(|first| scope.spawn(move || write(first))).collect();
        writers
            .into_iter()
            .try_for_each(|writer| writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })?;
    Ok(pair(agent, "ours", 10).into())
}

fn many_kinds(agent: &Agent) -> Result<Vec<Value>> {
    let api = agent.managed().api();
    api.apply(&json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": "bench", "labels": {"open-cluster-management.io/aggregate-to-work": "true"}},
        "rules": [{"apiGroups": ["bench.example"], "resources": ["*"], "verbs": ["*"]}],
    }))?;
    let define = |at: usize| {
        let version =
            json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
        let names = json!({"kind": format!("Kind{at}"), "plural": format!("kind{at}s")});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("kind{at}s.bench.example")},
            "spec": {"group": "bench.example", "scope": "Namespaced", "names": names, "versions": [version]},
        });
        api.apply_yaml(&definition.to_string())?;
        let metadata = json!({"namespace": agent.namespace(), "name": "one"});
        Ok(json!({"apiVersion": "bench.example/v1", "kind": names["kind"], "metadata": metadata}))
    };
    (0..KINDS).map(define).collect()
}
