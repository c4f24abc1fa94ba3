//! The agent's scenario: a new cluster joins a hub where its works are already waiting.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lab::object::is_true;
use lab::{Agent, AuditedRequest, Lab, Mirror, PATIENCE, time_repair};
use serde_json::{Value, json};

use crate::meter::Meter;
use crate::scenario::{
    CPU_TIME, DRIFT_REPAIR, Figure, Metric, PEAK_ANONYMOUS, PEAK_RSS, REQUESTS, Scenario, TIME_FOR_REPAIR,
    TIME_TO_CONVERGE, Unit,
};
use crate::traffic;

pub const SCENARIO: Scenario = Scenario {
    describe: |works| format!("{works} ManifestWorks of 3 manifests"),
    measure,
    baseline: &[
        PEAK_RSS.is(100.0),
        CPU_TIME.is(4.0),
        REQUESTS.is(300.0 * 16.0),
        REQUESTS_PER_WORK.is(16.0),
        // The baseline states one time, which is about when Go has applied everything. Both rows answer to it.
        TIME_TO_APPLIED.is(24.0),
        TIME_TO_CONVERGE.is(24.0),
        DRIFT_REPAIR.is(300.0),
    ],
    baseline_size: 300,
};

const REQUESTS_PER_WORK: Metric = Metric::new("Requests per work", Unit::Average);
const TIME_TO_JOIN: Metric = Metric::new("Time to join", Unit::Seconds);
const TIME_TO_APPLIED: Metric = Metric::cost("Time to Applied", Unit::Seconds).at_most(2, 3);

/// Both programs' defaults, spelt out so that neither can gain by changing its own.
const QPS_FLAGS: [&str; 4] =
    ["--kube-api-qps=50", "--kube-api-burst=100", "--hub-kube-api-qps=50", "--hub-kube-api-burst=100"];
const TICK: Duration = Duration::from_millis(50);
const REPAIRS: usize = 5;

fn measure(program: &Path, works: u32) -> Result<Vec<Figure>> {
    let lab = Lab::start()?;
    let mut agent = Agent::named(&lab, program, "bench")?;
    agent.args(&QPS_FLAGS);
    create_works(&agent, works)?;
    let progress = Mirror::projected(
        lab.hub().api(),
        &agent.works_path(),
        |work| json!({"applied": is_true(&work, "Applied"), "available": is_true(&work, "Available")}),
    );

    let start = Instant::now();
    agent.try_start()?;
    let meter = Meter::start(agent.process().pid());
    agent.try_wait_joined()?;
    let joined = start.elapsed();
    wait_for_all(&mut agent, works, "Applied", || progress.count(|work| work["applied"] == true))?;
    let applied = start.elapsed();
    let is_done = |work: &Value| work["applied"] == true && work["available"] == true;
    wait_for_all(&mut agent, works, "Available", || progress.count(is_done))?;
    let converged = start.elapsed();
    let (cpu_time, sent) = traffic::costs_at_last_write(&meter, || requests(&agent))?;

    eprintln!("  converged in {converged:.1?}");
    let steady = traffic::steady_state(|| requests(&agent));
    let repair = median_repair(&agent, works)?;
    agent.process().ensure_running()?;
    let peaks = meter.finish()?;
    let costs = [
        PEAK_RSS.is(peaks.resident),
        PEAK_ANONYMOUS.is(peaks.anonymous),
        CPU_TIME.took(cpu_time),
        REQUESTS.is(sent),
        REQUESTS_PER_WORK.is(sent / f64::from(works)),
        TIME_TO_JOIN.took(joined),
        TIME_TO_APPLIED.took(applied),
        TIME_TO_CONVERGE.took(converged),
    ];
    Ok(costs.into_iter().chain(steady).chain([repair]).collect())
}

fn create_works(agent: &Agent, works: u32) -> Result<()> {
    let hub = agent.hub().api();
    hub.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": agent.cluster_name()}}))?;
    for name in (0..works).map(work_name) {
        let spec = json!({"workload": {"manifests": manifests(agent, &name)}});
        hub.create(&agent.new_work(&name, &spec))?;
    }
    Ok(())
}

fn work_name(index: u32) -> String {
    format!("app-{index}")
}

fn manifests(agent: &Agent, name: &str) -> [Value; 3] {
    let metadata = json!({"name": name, "namespace": agent.namespace()});
    let container = json!({
        "name": "app",
        "image": "registry.invalid/app:1",
        "envFrom": [{"configMapRef": {"name": name}}, {"secretRef": {"name": name}}],
    });
    let deployment = json!({
        "replicas": 1,
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}},
    });
    [
        agent.config_map(name, &json!({"LOG_LEVEL": "info", "NAME": name})),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"TOKEN": "bm90IGEgc2VjcmV0"}}),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment}),
    ]
}

/// Waits for as long as the count keeps rising, so that no load is too large for it.
fn wait_for_all(agent: &mut Agent, works: u32, state: &str, reached: impl Fn() -> usize) -> Result<()> {
    let (mut most, mut rose) = (0, Instant::now());
    loop {
        let now = reached();
        if now >= works as usize {
            return Ok(());
        } else if now > most {
            (most, rose) = (now, Instant::now());
        }
        agent.process().ensure_running()?;
        // A program may do one step for every work before it reports on the first.
        let patience = PATIENCE + Duration::from_millis(100) * works;
        ensure!(rose.elapsed() < patience, "only {now} of {works} works became {state}");
        sleep(TICK);
    }
}

/// Each repair is of another object, because repeated repairs of one back off.
fn median_repair(agent: &Agent, works: u32) -> Result<Figure> {
    let mut times = Vec::new();
    for name in (0..works).take(REPAIRS).map(work_name) {
        let path = agent.workload_path("v1", &format!("configmaps/{name}"));
        match time_repair(agent.managed().api(), &path, TIME_FOR_REPAIR)? {
            Some(time) => times.push(time),
            None => return Ok(DRIFT_REPAIR.gave_up(TIME_FOR_REPAIR)),
        }
    }
    times.sort();
    Ok(DRIFT_REPAIR.took(times[times.len() / 2]))
}

fn requests(agent: &Agent) -> Vec<AuditedRequest> {
    [agent.bootstrap_requests(), agent.hub_requests(), agent.managed_requests()].concat()
}
