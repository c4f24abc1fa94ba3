//! The agent's scenario: a new cluster joins a hub where its works are already waiting.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use lab::object::is_true;
use lab::{Agent, AuditedRequest, Lab, Mirror, PATIENCE, time_repair};
use serde_json::{Value, json};

use crate::meter::Meter;
use crate::scenario::{
    CPU_TIME, DRIFT_REPAIR, Figure, Metric, PEAK_ANONYMOUS, PEAK_RSS, REQUESTS, Scenario, TIME_TO_CONVERGE, Unit,
};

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
const STEADY_WRITES: Metric = Metric::new("Steady state: writes", Unit::Count);
const STEADY_LEASE_WRITES: Metric = Metric::new("Steady state: lease writes", Unit::Count);
const STEADY_READS: Metric = Metric::new("Steady state: reads", Unit::Count);

/// Both programs' defaults, spelt out so that neither can gain by changing its own.
const QPS_FLAGS: [&str; 4] =
    ["--kube-api-qps=50", "--kube-api-burst=100", "--hub-kube-api-qps=50", "--hub-kube-api-burst=100"];
const TICK: Duration = Duration::from_millis(50);
const QUIET: Duration = Duration::from_secs(2);
/// Longer than the Go agent's status period: 10 s and up to 90 % jitter.
const STEADY_STATE: Duration = Duration::from_secs(30);
const TIME_FOR_REPAIR: Duration = Duration::from_secs(10);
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
    let (cpu_time, requests) = costs_at_last_write(&agent, &meter)?;

    eprintln!("  converged in {converged:.1?}; watching the steady state for {STEADY_STATE:?}");
    let steady = steady_requests(&agent);
    let repair = median_repair(&agent, works)?;
    agent.process().ensure_running()?;
    let peaks = meter.finish()?;
    Ok(vec![
        PEAK_RSS.is(peaks.resident),
        PEAK_ANONYMOUS.is(peaks.anonymous),
        CPU_TIME.took(cpu_time),
        REQUESTS.is(requests),
        REQUESTS_PER_WORK.is(requests / f64::from(works)),
        TIME_TO_JOIN.took(joined),
        TIME_TO_APPLIED.took(applied),
        TIME_TO_CONVERGE.took(converged),
        STEADY_WRITES.is(count(&steady, is_real_write)),
        STEADY_LEASE_WRITES.is(count(&steady, |request| request.is_write() && !is_real_write(request))),
        STEADY_READS.is(count(&steady, |request| !request.is_write())),
        repair,
    ])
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

/// CPU time and requests up to the agent's last write, so that bookkeeping put off until after convergence counts too.
fn costs_at_last_write(agent: &Agent, meter: &Meter) -> Result<(Duration, f64)> {
    let start = Instant::now();
    let (mut cpu_time, mut until) = (meter.cpu_time()?, SystemTime::now());
    // A program that never stops writing shows in the steady state.
    while start.elapsed() < PATIENCE && until.elapsed().unwrap_or_default() < QUIET {
        sleep(QUIET / 8);
        let sample = (meter.cpu_time()?, SystemTime::now());
        if requests(agent).any(|request| request.time > until && is_real_write(&request)) {
            (cpu_time, until) = sample;
        }
    }
    Ok((cpu_time, count(&requests(agent).collect::<Vec<_>>(), |request| request.time <= until)))
}

fn steady_requests(agent: &Agent) -> Vec<AuditedRequest> {
    let start = SystemTime::now();
    sleep(STEADY_STATE);
    requests(agent).filter(|request| (start..start + STEADY_STATE).contains(&request.time)).collect()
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

fn requests(agent: &Agent) -> impl Iterator<Item = AuditedRequest> {
    [agent.bootstrap_requests(), agent.hub_requests(), agent.managed_requests()].into_iter().flatten()
}

/// Heartbeats never stop.
fn is_real_write(request: &AuditedRequest) -> bool {
    request.is_write() && request.resource != "leases"
}

fn count(requests: &[AuditedRequest], wanted: impl Fn(&AuditedRequest) -> bool) -> f64 {
    requests.iter().filter(|request| wanted(request)).fold(0.0, |count, _| count + 1.0)
}
