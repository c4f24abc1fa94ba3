//! Alibaba's part of the cloud scenario: two Pods on each Node, CLBs and NLBs, a rolling update, and throttling.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use lab::alibaba::{Alibaba, Annotated, ID_LABEL, Pod, nlb_service};
use lab::cloud::{Call, Calls, Cluster, Manager, Service};
use lab::eventually;
use lab::object::is_true;

use crate::cloud::{CLOUD_WRITES, OPERATION_TIME, Program, Provider, Run, TIME_TO_CONVERGE, phase};
use crate::scenario::{Figure, Metric, PEAK_RSS, Unit};

const PODS_PER_NODE: u32 = 2;
const PODS_PER_SERVICE: u32 = 10;
/// Only so many Services may have every Node as a backend: a thousand, on 5,000 Nodes, are past any account's quota.
const SERVICES_ON_ANY_NODE: u32 = 40;

const ROLLING: [Metric; 3] =
    phase(["Rolling update: time", "Rolling update: cloud calls", "Rolling update: cloud writes"]);
const WAVES: u32 = 20;
const PODS_PER_WAVE: u32 = 25;

const THROTTLED: [Metric; 3] = phase(["Throttled: time", "Throttled: cloud calls", "Throttled: cloud writes"]);
const THROTTLED_SERVICES: u32 = 20;
const CALLS_PER_SECOND: u32 = 2;
/// A program that fails its pass on each refusal backs off for many minutes.
const THROTTLED_PATIENCE: Duration = Duration::from_mins(2);

impl Provider for Alibaba {
    const CLOUD_CALLS: Metric = Metric::cost("Cloud calls", Unit::Count).at_most(2, 3);
    const BASELINE: &'static [Figure] =
        &[PEAK_RSS.is(100.0), Self::CLOUD_CALLS.is(1500.0), CLOUD_WRITES.is(350.0), TIME_TO_CONVERGE.is(18.0)];

    fn open(cluster: Cluster, program: Program<'_>) -> Result<Self> {
        let mut lab = match program {
            Program::Deckhand(binary) => Self::on(cluster, binary)?,
            Program::Go(binary) => Self::go_on(cluster, binary)?,
        };
        lab.with_routes().manager.without("--node-event-aggregation-wait-seconds");
        lab.cloud.account().timing.job = OPERATION_TIME;
        // The Go program looks at a new NLB only every 20 s, which would hide every other difference.
        lab.cloud.account().timing.provisioning = Duration::ZERO;
        Ok(lab)
    }

    fn manager(&mut self) -> &mut Manager {
        &mut self.manager
    }

    fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    fn calls(&self) -> &Calls {
        &self.cloud.calls
    }

    fn counts(call: &Call) -> bool {
        !call.is("metadata:*")
    }

    fn add_node(&self, index: usize) {
        let number = small(index);
        Self::add_node(self, number);
        (0..PODS_PER_NODE).for_each(|offset| self.add_pod(&resident_pod(number * PODS_PER_NODE + offset)));
    }

    fn add_service(&self, index: usize, nodes: usize) {
        let number = small(index);
        let service = match (number % 4, number < SERVICES_ON_ANY_NODE) {
            (0, true) => Service::new(&format!("everywhere-{number}")),
            (0 | 1, _) => Service::new(&format!("local-{number}")).local(),
            (2, _) => Service::new(&format!("pods-{number}")).eni(),
            _ => nlb_service(&format!("pods-{number}")).eni(),
        };
        publish(self, &service, number, small(nodes));
    }

    fn has_backends(&self, nodes: usize) -> bool {
        self.cloud.account().group_sizes().all(|(name, size)| !name.contains("everywhere") || size == nodes)
    }

    fn more(run: &mut Run<Self>) -> Result<Vec<Figure>> {
        Ok([rolling_update(run)?, throttled(run)?].concat())
    }
}

fn small(count: usize) -> u32 {
    u32::try_from(count).expect("a cluster has at most 5,000 Nodes")
}

fn resident_pod(number: u32) -> Pod {
    Pod::numbered(number, &format!("node-{}", number / PODS_PER_NODE))
}

/// Creates the Service, with the `number`th ten of the cluster's Pods behind it.
fn publish(lab: &Alibaba, service: &Service, number: u32, nodes: u32) {
    let (first, total) = (number * PODS_PER_SERVICE, nodes * PODS_PER_NODE);
    let pods: Vec<_> = (first..first + PODS_PER_SERVICE.min(total)).map(|pod| resident_pod(pod % total)).collect();
    lab.set_endpoints(service, &pods);
    lab.cluster.create(service);
}

/// Each wave of new Pods waits for its readiness gates, and only then does a wave of old ones go.
fn rolling_update(run: &mut Run<Alibaba>) -> Result<[Figure; 3]> {
    const GROUP: &str = "k8s/80/rolling/default/c0ffee";
    let (service, nodes) = (Service::new("rolling").eni(), small(run.nodes));
    let waves = |first: u32| -> Vec<Vec<Pod>> {
        let pod = |number| Pod::numbered(first + number, &format!("node-{}", number % nodes));
        (0..WAVES).map(|wave| (wave * PODS_PER_WAVE..(wave + 1) * PODS_PER_WAVE).map(pod).collect()).collect()
    };
    let (old, new) = (waves(20_000), waves(30_000));
    let gated = |pods: &[Pod]| -> Vec<_> { pods.iter().map(|pod| pod.clone().gated("rolling")).collect() };
    for (wave, (old, new)) in old.iter().zip(&new).enumerate() {
        old.iter().chain(&gated(new)).for_each(|pod| run.lab.add_pod(pod));
        run.lab.set_slice(&service, &format!("old-{wave}"), old);
    }
    run.lab.add_balancer(&service);
    run.settle()?;

    let roll = |lab: &mut Alibaba| {
        for (wave, pods) in new.iter().enumerate() {
            lab.set_slice(&service, &format!("new-{wave}"), &gated(pods));
            for pod in pods {
                let is_open = |pod| is_true(&pod, "service.readiness.alibabacloud.com/rolling");
                eventually("a readiness gate opens", || lab.cluster.get(&pod.path()).is_some_and(is_open));
            }
            lab.set_slice(&service, &format!("new-{wave}"), pods);
            lab.set_slice(&service, &format!("old-{wave}"), &[]);
        }
    };
    run.disturb(ROLLING, roll, |run| small(run.lab.cloud.account().backends(GROUP).len()) == WAVES * PODS_PER_WAVE)
}

fn throttled(run: &mut Run<Alibaba>) -> Result<[Figure; 3]> {
    let (name, nodes) = (|number| format!("throttled-{number}"), small(run.nodes));
    let create = |lab: &mut Alibaba| {
        lab.cloud.set_rate_limit(Some(CALLS_PER_SECOND));
        for number in 0..THROTTLED_SERVICES {
            let service = if number % 2 == 0 { Service::new(&name(number)) } else { nlb_service(&name(number)) };
            publish(lab, &service.eni(), number, nodes);
        }
    };
    let is_served = |run: &Run<Alibaba>, number| {
        run.lab.cluster.service(&name(number)).is_some_and(|it| it["metadata"]["labels"][ID_LABEL].is_string())
    };
    let are_served = |run: &Run<Alibaba>| (0..THROTTLED_SERVICES).all(|number| is_served(run, number));
    let deadline = Instant::now() + THROTTLED_PATIENCE;
    let gave_up = Cell::new(false);
    let [time, calls, writes] = run.disturb(THROTTLED, create, |run| {
        gave_up.set(Instant::now() > deadline);
        if gave_up.get() {
            run.lab.cloud.set_rate_limit(None); // lets it fall idle
        }
        gave_up.get() || are_served(run)
    })?;
    Ok([if gave_up.get() { THROTTLED[0].gave_up(THROTTLED_PATIENCE) } else { time }, calls, writes])
}
