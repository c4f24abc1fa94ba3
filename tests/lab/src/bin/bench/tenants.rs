//! The scenario of `gke-tenant`: one tenant is served, and then all the others arrive at once.

use std::ops::Range;
use std::path::Path;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use http::Method;
use lab::cloud::{Cluster, Node, UNINITIALIZED, has_taint};
use lab::gce::tenants::{LABEL, Tenants};
use lab::object::text;
use lab::poll;
use serde_json::Value;

use crate::meter::Meter;
use crate::report;
use crate::scenario::{Figure, Metric, PEAK_ANONYMOUS, PEAK_RSS, STEADY_WRITES, Unit};

/// The load for which the targets are stated.
pub const TENANTS: u16 = 100;
const NODES_EACH: u16 = 3;
const STEADY_STATE: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_mins(10);

const PER_TENANT: Metric = Metric::new("Peak RSS for each further tenant, KiB", Unit::Count);
const WATCHES: Metric = Metric::new("Watches with one tenant", Unit::Count);
const MORE_WATCHES: Metric = Metric::new("More watches open with all tenants", Unit::Count);
const REOPENED: Metric = Metric::new("Watches opened meanwhile", Unit::Count);
const CUT: Metric = Metric::new("Watches that the server cut meanwhile", Unit::Count);
const CPU_TIME: Metric = Metric::cost("CPU time", Unit::Seconds);
const TIME: Metric = Metric::cost("Time until every Node has its range", Unit::Seconds);
const STRAY_TOKENS: Metric = Metric::new("Tokens shown for another's project", Unit::Count);

pub fn report(binary: &Path, tenants: u16) -> Result<()> {
    let load = format!("{tenants} tenants with {NODES_EACH} Nodes each");
    eprintln!("Measuring {} with {load}", binary.display());
    let figures = measure(binary, tenants)?;
    println!("\n{load}, on {} cores\n\n{}", thread::available_parallelism()?, report::ceilings(&figures));
    Ok(())
}

fn measure(binary: &Path, tenants: u16) -> Result<Vec<(Figure, Option<f64>)>> {
    let mut lab = Tenants::on(Cluster::private()?, binary)?;
    lab.install(&Tenants::definition());
    lab.cloud.calls.set_latency(Duration::from_millis(20));
    lab.flag("--allocate-node-cidrs").flag("--cidr-allocator-type=CloudAllocator").flag("--node-monitor-period=5s");
    let pid = lab.start().manager.process().pid();
    let meter = Meter::start(pid);
    serve(&lab, 0..1)?;
    let watches = |lab: &Tenants| count(lab.cluster.requests().iter().filter(|request| request.is_watch()));
    let (first, first_watches) = (Meter::start(pid).finish()?, watches(&lab));
    let open = |lab: &Tenants| server_metric(lab, "apiserver_longrunning_requests{");
    let cut = |lab: &Tenants| server_metric(lab, "apiserver_terminated_watchers_total{");
    let (open_before, cut_before) = (open(&lab)?, cut(&lab)?);

    lab.cluster.forget_requests();
    let time = serve(&lab, 1..tenants)?;
    let cpu_time = meter.cpu_time()?;
    let writes = || count(lab.cluster.requests().iter().filter(|request| request.is_write()));
    // The last Events are still on their way.
    sleep(STEADY_STATE / 2);
    let writes_before = writes();
    sleep(STEADY_STATE);
    let peaks = meter.finish()?;
    let is_stray = |shown: &&String| shown.split_once(" -> ").is_none_or(|(holder, to)| Tenants::project(holder) != to);
    Ok(vec![
        (PER_TENANT.is((peaks.resident - first.resident) * 1024.0 / f64::from(tenants - 1)), Some(1024.0)),
        (PEAK_RSS.is(peaks.resident), None),
        (PEAK_ANONYMOUS.is(peaks.anonymous), None),
        (WATCHES.is(first_watches), None),
        (MORE_WATCHES.is(open(&lab)? - open_before), Some(0.0)),
        (REOPENED.is(watches(&lab)), None),
        (CUT.is(cut(&lab)? - cut_before), None),
        (TIME.took(time), None),
        (CPU_TIME.took(cpu_time), None),
        (STEADY_WRITES.is(writes() - writes_before), Some(0.0)),
        (STRAY_TOKENS.is(count(lab.tokens_shown().iter().filter(is_stray))), Some(0.0)),
    ])
}

/// The Nodes come first, so the time counts from the first `ProviderConfig`.
fn serve(lab: &Tenants, tenants: Range<u16>) -> Result<Duration> {
    let name = |tenant: u16| format!("tenant-{tenant}");
    for index in tenants.start * NODES_EACH..tenants.end * NODES_EACH {
        let (tenant, node, [high, low]) = (name(index / NODES_EACH), format!("node-{index}"), index.to_be_bytes());
        lab.cloud.add_instance(&Tenants::instance(&tenant, &node).alias(&format!("10.128.{high}.{low}/32")));
        lab.cluster.create(&Node::new(&node).label(LABEL, &tenant));
    }
    let start = Instant::now();
    tenants.for_each(|tenant| lab.add(&name(tenant)));
    let is_served = |node: &Value| !has_taint(node, UNINITIALIZED) && node["spec"]["podCIDR"].is_string();
    poll(PATIENCE, || lab.cluster.list("/api/v1/nodes").iter().all(is_served))
        .context("the Nodes were never served")?;
    Ok(start.elapsed())
}

/// The sum of the API server's series that start with `prefix`.
fn server_metric(lab: &Tenants, prefix: &str) -> Result<f64> {
    let page = lab.cluster.api().request(Method::GET, "/metrics", "text/plain", None)?;
    let series = text(&page).lines().filter(|line| line.starts_with(prefix));
    series.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum()
}

fn count(items: impl Iterator) -> f64 {
    items.fold(0.0, |count, _| count + 1.0)
}
