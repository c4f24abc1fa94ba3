//! The scenario of `disk-config`: pods arrive and get their claims, rounds pass, and unrelated pods are reviewed.

use std::path::Path;
use std::sync::Arc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lab::disk::{Cluster, Health, Installation, Rights, Tenant};
use lab::{Api, AuditedRequest, poll};
use serde_json::json;

use crate::meter::Meter;
use crate::report;
use crate::scenario::{Figure, Metric, PEAK_ANONYMOUS, PEAK_RSS, Unit};

/// The load for which the targets are stated.
pub const PODS: u32 = 5000;
const PODS_PER_CONFIG: u32 = 5;
const PODS_PER_NODE: u32 = 100;
const CREATORS: u32 = 4;
const REVIEWS: usize = 2000;

const PERIOD: Duration = Duration::from_secs(10);
const ROUNDS: u32 = 3;
const PATIENCE: Duration = Duration::from_hours(1);

const CPU_TIME: Metric = Metric::cost("CPU time until every pod runs", Unit::Seconds);
const MEDIAN: Metric = Metric::new("Review of an unrelated pod: median, ms", Unit::Average);
const P99: Metric = Metric::new("Review of an unrelated pod: p99, ms", Unit::Average);
const REVIEW_REQUESTS: Metric = Metric::new("API requests during the reviews", Unit::Count);
const VISITS: Metric = Metric::new("Statistics requests a round, for each node with disks", Unit::Average);
const IDLE_VISITS: Metric = Metric::new("Statistics requests to nodes without", Unit::Count);
const STEADY_WRITES: Metric = Metric::new("Writes during the rounds", Unit::Count);

/// Discoblocks cannot run without its sidecars and their tunnel, so the targets are absolute.
pub fn report(binary: &Path, pods: u32) -> Result<()> {
    let (configs, nodes) = (pods.div_ceil(PODS_PER_CONFIG), pods.div_ceil(PODS_PER_NODE));
    let load = format!("{pods} pods and claims, {configs} DiskConfigs, {nodes} nodes with disks and as many without");
    eprintln!("Measuring {} with {load}", binary.display());
    let figures = measure(binary, pods, configs, nodes)?;
    println!("\n{load}, on {} cores\n\n{}", thread::available_parallelism()?, report::ceilings(&figures));
    Ok(())
}

fn measure(binary: &Path, pods: u32, configs: u32, nodes: u32) -> Result<Vec<(Figure, Option<f64>)>> {
    let cluster = Arc::new(Cluster::start()?);
    let mut deckhand = Installation::new(&cluster, binary, Rights::All)?;
    let direct = deckhand.mount_certificate()?;
    deckhand.flag(format!("--scaling-period={PERIOD:?}"));
    let meter = Meter::start(deckhand.serve()?.process().pid());
    let tenant = Tenant::new(&cluster, "bench");
    populate(&tenant, pods, configs, nodes)?;
    let has_started = || deckhand.process().ensure_running().is_err() || cluster.running_pods() == pods as usize;
    poll(PATIENCE, has_started).context("the pods never ran")?;
    deckhand.process().ensure_running()?;
    let cpu_time = meter.cpu_time()?;
    cluster.freeze();

    // The last statuses are written, the youngest pod outgrows its cool-down, and counting starts between two rounds.
    let visits = |kind: &str| (0..nodes).map(|node| cluster.visits(&format!("{kind}-{node}"))).sum::<usize>();
    let writes = || deckhand.requests().iter().filter(|request| request.is_write()).count();
    let is_quiet = || {
        let before = writes();
        sleep(PERIOD);
        writes() == before
    };
    poll(PATIENCE, is_quiet).context("the writes never stopped")?;
    let seen = visits("busy");
    poll(PATIENCE, || visits("busy") > seen).context("no round began")?;
    sleep(PERIOD / 2);
    let (visits_before, requests_before) = (visits("busy"), deckhand.requests().len());
    sleep(PERIOD * ROUNDS);
    let visits_each = count(visits("busy") - visits_before) / f64::from(nodes * ROUNDS);
    let requests = deckhand.requests();
    let writes = requests[requests_before..].iter().filter(|request| request.is_write()).count();

    let times = review(&direct, &tenant)?;
    let is_other_work = |request: &&AuditedRequest| request.is_watch() || request.subresource == "proxy";
    let review_requests =
        deckhand.requests()[requests.len()..].iter().filter(|request| !is_other_work(request)).count();
    let percentile = |share: usize| times[times.len() * share / 100].as_secs_f64() * 1000.0;
    let peaks = meter.finish()?;
    Ok(vec![
        (PEAK_RSS.is(peaks.resident), Some(40.0)),
        (PEAK_ANONYMOUS.is(peaks.anonymous), None),
        (CPU_TIME.took(cpu_time), None),
        (MEDIAN.is(percentile(50)), None),
        (P99.is(percentile(99)), Some(5.0)),
        (REVIEW_REQUESTS.is(count(review_requests)), Some(0.0)),
        (VISITS.is(visits_each), Some(1.0)),
        (IDLE_VISITS.is(count(visits("idle"))), Some(0.0)),
        (STEADY_WRITES.is(count(writes)), Some(0.0)),
    ])
}

/// All in one namespace, so that every review meets every DiskConfig.
fn populate(tenant: &Tenant, pods: u32, configs: u32, nodes: u32) -> Result<()> {
    for node in (0..nodes).flat_map(|node| [format!("busy-{node}"), format!("idle-{node}")]) {
        tenant.add_node(&node, &json!({}), Health::Good);
    }
    let spec = |index: u32| json!({"podSelector": {"app": format!("app-{index}")}, "policy": {"coolDown": "10s"}});
    (1..configs).try_for_each(|index| tenant.try_config(&format!("data-{index}"), &spec(index)).map(drop))?;
    tenant.add_config("data-0", &spec(0));
    let create = |index: u32| {
        let changes = json!({
            "metadata": {"labels": {"app": format!("app-{}", index % configs)}},
            "spec": {"nodeName": format!("busy-{}", index % nodes)},
        });
        tenant.cluster.create(&tenant.pod(&format!("pod-{index}"), &changes));
    };
    thread::scope(|scope| {
        for creator in 0..CREATORS {
            scope.spawn(move || (creator..pods).step_by(CREATORS as usize).for_each(create));
        }
    });
    Ok(())
}

/// Sorted round trips over one TLS connection, as the API server would see them.
fn review(direct: &Api, tenant: &Tenant) -> Result<Vec<Duration>> {
    let pod = tenant.dry_run(&tenant.pod("unrelated", &json!({})))?;
    let request = json!({"uid": "bench", "namespace": tenant.name, "operation": "CREATE", "object": pod});
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
    let timed = |_| {
        let start = Instant::now();
        let answer = direct.post("/mutate-v1-pod", &review)?;
        ensure!(answer["response"] == json!({"uid": "bench", "allowed": true}), "the answer was {answer}");
        Ok(start.elapsed())
    };
    let mut times = (0..REVIEWS).map(timed).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times)
}

fn count(number: usize) -> f64 {
    u32::try_from(number).map_or(f64::INFINITY, f64::from)
}
