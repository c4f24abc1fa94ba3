//! The scenario of the cloud controller managers: Nodes join, Services arrive, one more Node joins, and it restarts.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use lab::Mirror;
use lab::cloud::{Call, Calls, Cluster, Manager, UNINITIALIZED, has_taint};
use lab::object::{condition, items};
use serde_json::Value;

use crate::meter::Meter;
use crate::report;
use crate::scenario::{Figure, Metric, PEAK_ANONYMOUS, PEAK_RSS, REQUESTS, Unit};

/// The load for which the targets and the baselines are stated.
pub const NODES: usize = 200;
/// Kubernetes' own ceiling.
const MOST_NODES: usize = 5000;
const NODES_PER_SERVICE: usize = 5;

const LATENCY: Duration = Duration::from_millis(20);
/// How long the cloud takes for an operation or a job.
pub const OPERATION_TIME: Duration = Duration::from_secs(1);

const PATIENCE: Duration = Duration::from_hours(1);
const STEP: Duration = Duration::from_millis(100);
/// Longer than a program's pauses between two steps, and shorter than its periods.
const QUIET: Duration = Duration::from_secs(4);
/// Less CPU time than this, within [`QUIET`], is idling.
const IDLE: Duration = Duration::from_millis(200);

pub const CLOUD_WRITES: Metric = Metric::cost("Cloud writes", Unit::Count);
pub const TIME_TO_CONVERGE: Metric = Metric::cost("Time to converge", Unit::Seconds).at_most(1, 2);
const TIME_FOR_NODES: Metric = Metric::cost("Time for the Nodes", Unit::Seconds);
const CPU_TIME: Metric = Metric::cost("CPU time", Unit::Seconds);

/// The rows for one disturbance: its time, its cloud calls, and the writes among them.
pub const fn phase(names: [&'static str; 3]) -> [Metric; 3] {
    [Metric::new(names[0], Unit::Seconds), Metric::new(names[1], Unit::Count), Metric::new(names[2], Unit::Count)]
}

const NEW_NODE: [Metric; 3] =
    phase(["One more Node: time", "One more Node: cloud calls", "One more Node: cloud writes"]);
const RESTART: [Metric; 3] = phase(["Restart: time to the last call", "Restart: cloud calls", "Restart: cloud writes"]);

#[derive(Clone, Copy)]
pub enum Program<'a> {
    Deckhand(&'a Path),
    Go(&'a Path),
}

/// A fixture, as the scenario needs it.
pub trait Provider: Sized {
    /// With this cloud's target.
    const CLOUD_CALLS: Metric;
    /// Stands in for the Go program at [`NODES`].
    const BASELINE: &'static [Figure];

    /// With routes on, operations that take [`OPERATION_TIME`], and the same flags for both programs.
    fn open(cluster: Cluster, program: Program<'_>) -> Result<Self>;
    fn manager(&mut self) -> &mut Manager;
    fn cluster(&self) -> &Cluster;
    fn calls(&self) -> &Calls;
    /// Whether a call is for the API, and not for metadata or a token.
    fn counts(call: &Call) -> bool;
    /// A new instance and its uninitialised Node.
    fn add_node(&self, index: usize);
    fn add_service(&self, index: usize, nodes: usize);
    /// Whether the load balancers have all the backends that a cluster of so many Nodes gives them.
    fn has_backends(&self, nodes: usize) -> bool;

    /// Further disturbances of the converged cluster. They do not count towards its peaks of memory.
    fn more(_run: &mut Run<Self>) -> Result<Vec<Figure>> {
        Ok(Vec::new())
    }
}

/// Measures and prints. `scale` adds a run of deckhand alone at the largest size.
pub fn report<P: Provider>(binary: &Path, go: Option<&Path>, nodes: usize, scale: bool) -> Result<()> {
    let ours = measure::<P>(Program::Deckhand(binary), nodes)?;
    let (heading, theirs) = match go {
        Some(go) => ("Go", measure::<P>(Program::Go(go), nodes)?),
        None if nodes == NODES => ("Go, stated", P::BASELINE.to_vec()),
        None => ("Go", Vec::new()),
    };
    let cores = std::thread::available_parallelism()?;
    println!("\n{}, on {cores} cores\n\n{}", describe(nodes), report::comparison(&ours, heading, &theirs));
    if scale {
        let large = measure::<P>(Program::Deckhand(binary), MOST_NODES)?;
        println!("\ndeckhand with {}\n\n{}", describe(MOST_NODES), report::sizes([nodes, MOST_NODES], &ours, &large));
    }
    Ok(())
}

fn services_for(nodes: usize) -> usize {
    nodes.div_ceil(NODES_PER_SERVICE)
}

fn describe(nodes: usize) -> String {
    format!("{nodes} Nodes and {} Services", services_for(nodes))
}

fn measure<P: Provider>(program: Program<'_>, nodes: usize) -> Result<Vec<Figure>> {
    let (Program::Deckhand(path) | Program::Go(path)) = program;
    eprintln!("Measuring {} with {}", path.display(), describe(nodes));
    let mut run = Run::<P>::open(program, nodes)?;
    run.figures().with_context(|| format!("measure {}", path.display()))
}

/// One program on one cluster.
pub struct Run<P> {
    pub lab: P,
    pub nodes: usize,
    /// Whether each Node is initialised and routed.
    ready_nodes: Mirror,
    /// Whether each Service has an address.
    ready_services: Mirror,
}

impl<P: Provider> Run<P> {
    /// The Nodes are there, and the program is not started yet.
    pub fn open(program: Program<'_>, nodes: usize) -> Result<Self> {
        let lab = P::open(Cluster::private()?, program)?;
        lab.calls().set_latency(LATENCY);
        lab.calls().drop_inputs();
        (0..nodes).for_each(|index| lab.add_node(index));
        let api = lab.cluster().api();
        let ready_nodes = Mirror::projected(api, "/api/v1/nodes", |node| is_ready(&node).into());
        let ready_services = Mirror::projected(api, "/api/v1/services", |service| has_address(&service).into());
        Ok(Self { lab, nodes, ready_nodes, ready_services })
    }

    fn figures(&mut self) -> Result<Vec<Figure>> {
        let meter = Meter::start(self.lab.manager().start().process().pid());
        let (for_nodes, converged) = self.converge()?;
        self.settle()?;
        eprintln!("  calls until converged: {:?}", self.lab.calls().counts());
        let (calls, writes, _) = self.take_calls();
        let (cpu_time, requests) = (meter.cpu_time()?, self.lab.cluster().requests().len());

        let index = self.nodes;
        self.nodes += 1;
        let new_node =
            self.disturb(NEW_NODE, |lab| lab.add_node(index), |run| run.has_nodes() && run.has_backends())?;
        let first = meter.finish()?;

        self.lab.manager().terminate();
        self.take_calls();
        let (start, since) = (Instant::now(), SystemTime::now());
        let meter = Meter::start(self.lab.manager().start().process().pid());
        // Until then, a slow start would pass for idling.
        self.wait("it watches the Services again", |run| {
            run.lab.cluster().requests_since(since).iter().any(|it| it.is_watch() && it.resource == "services")
        })?;
        self.settle()?;
        let (second, (restart_calls, restart_writes, last)) = (meter.finish()?, self.take_calls());
        let restart_time = last.map_or(Duration::ZERO, |last| last - start);
        let more = P::more(self)?;

        let costs = [
            PEAK_RSS.is(first.resident.max(second.resident)),
            PEAK_ANONYMOUS.is(first.anonymous.max(second.anonymous)),
            CPU_TIME.took(cpu_time),
            P::CLOUD_CALLS.is(calls),
            CLOUD_WRITES.is(writes),
            REQUESTS.is(number(requests)),
            TIME_FOR_NODES.took(for_nodes),
            TIME_TO_CONVERGE.took(converged),
        ];
        let restart = [RESTART[0].took(restart_time), RESTART[1].is(restart_calls), RESTART[2].is(restart_writes)];
        Ok(costs.into_iter().chain(new_node).chain(restart).chain(more).collect())
    }

    /// For a program that has just started: waits for the Nodes, then creates the Services and waits for them.
    /// Returns both times.
    pub fn converge(&mut self) -> Result<(Duration, Duration)> {
        let (start, services) = (Instant::now(), services_for(self.nodes));
        self.wait("every Node is initialised and routed", Self::has_nodes)?;
        let for_nodes = start.elapsed();
        (0..services).for_each(|index| self.lab.add_service(index, self.nodes));
        let is_served = |run: &Self| run.ready_services.count(|it| *it == true) == services && run.has_backends();
        self.wait("every Service has its load balancer", is_served)?;
        Ok((for_nodes, start.elapsed()))
    }

    /// Times a change until `is_done`, and counts the calls until the program is idle again.
    pub fn disturb(
        &mut self,
        [time, calls, writes]: [Metric; 3],
        change: impl FnOnce(&mut P),
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<[Figure; 3]> {
        self.take_calls();
        let start = Instant::now();
        change(&mut self.lab);
        self.wait(time.name, is_done)?;
        let took = start.elapsed();
        self.settle()?;
        let counted = self.take_calls();
        Ok([time.took(took), calls.is(counted.0), writes.is(counted.1)])
    }

    fn has_nodes(&self) -> bool {
        self.ready_nodes.count(|ready| *ready == true) == self.nodes
    }

    fn has_backends(&self) -> bool {
        self.lab.has_backends(self.nodes)
    }

    fn wait(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        eprintln!("  waiting: {what}");
        let start = Instant::now();
        while !is_done(self) {
            self.lab.manager().process().ensure_running()?;
            ensure!(start.elapsed() < PATIENCE, "still not true after {PATIENCE:?}: {what}");
            sleep(STEP);
        }
        Ok(())
    }

    /// Waits until the program neither calls the cloud nor computes.
    pub fn settle(&mut self) -> Result<()> {
        let (start, meter) = (Instant::now(), Meter::start(self.lab.manager().process().pid()));
        let (mut since, mut calls, mut cpu_time) = (start, 0, Duration::ZERO);
        while since.elapsed() < QUIET {
            sleep(STEP);
            self.lab.manager().process().ensure_running()?;
            ensure!(start.elapsed() < PATIENCE, "it is still busy after {PATIENCE:?}");
            let now = (self.lab.calls().count("*"), meter.cpu_time()?);
            if now.0 != calls || now.1 > cpu_time + IDLE {
                (since, (calls, cpu_time)) = (Instant::now(), now);
            }
        }
        meter.finish().map(drop)
    }

    /// The calls and the writes since the last look, and when the last call came.
    pub fn take_calls(&self) -> (f64, f64, Option<Instant>) {
        let calls: Vec<_> = self.lab.calls().all().into_iter().filter(P::counts).collect();
        self.lab.calls().forget();
        let writes = calls.iter().filter(|call| call.mutating).count();
        (number(calls.len()), number(writes), calls.last().map(|call| call.time))
    }
}

fn is_ready(node: &Value) -> bool {
    !has_taint(node, UNINITIALIZED) && condition(node, "NetworkUnavailable").is_some_and(|it| it["status"] == "False")
}

fn has_address(service: &Value) -> bool {
    !items(&service["status"]["loadBalancer"]["ingress"]).is_empty()
}

fn number(count: usize) -> f64 {
    u32::try_from(count).map_or(f64::INFINITY, f64::from)
}
