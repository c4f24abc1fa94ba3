//! The story of `deckhand alibaba`: Nodes join, Services get a CLB and an NLB, a typo does no harm, and nothing is left.

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lab::alibaba::{Alibaba, Annotated, Pod, nlb_service};
use lab::cloud::{Cluster, Service, UNINITIALIZED, has_taint};
use lab::object::{condition, is_true, name, text};
use serde_json::Value;

use crate::cloud;
use crate::narrator::{self, detail, duration, step};

const NODES: u32 = 3;

pub fn run(binary: &Path, keep: bool) -> Result<ExitCode> {
    let mut lab = Alibaba::on(cloud::start_cluster("Alibaba Cloud")?, binary)?;
    lab.with_routes();
    let outcome = tell(&mut lab).inspect_err(narrator::error);
    if keep {
        cloud::linger(&lab.cluster, &lab.manager)?;
    }
    Ok(cloud::finish(lab, &outcome))
}

fn tell(lab: &mut Alibaba) -> Result<()> {
    step("Three Nodes join, and `deckhand alibaba` starts");
    join(lab)?;

    step("Creating web, which gets a CLB in front of the Nodes");
    publish(lab, &Service::new("web"))?;

    step("Creating api, which gets an NLB straight to its Pod");
    let (api, old) = (nlb_service("api").eni(), Pod::numbered(1, "node-1"));
    lab.add_pod(&old);
    lab.set_endpoints(&api, std::slice::from_ref(&old));
    publish(lab, &api)?;

    step("Replacing api's Pod");
    let (start, new) = (Instant::now(), Pod::numbered(2, "node-2").gated("api"));
    lab.add_pod(&new);
    lab.set_endpoints(&api, &[old.terminating(), new.clone()]);
    wait(lab, "the readiness gate opens", |cluster| {
        cluster.get(&new.path()).filter(|pod| is_true(pod, "service.readiness.alibabacloud.com/api"))
    })?;
    detail(format!("The new Pod was registered, and its readiness gate opened, in {}.", duration(start.elapsed())));
    show_writes(lab);

    step("Mistyping an annotation on web");
    lab.annotate("web", "address-type", Some("internl"));
    let warning = wait(lab, "web gets a warning", |cluster| {
        cluster.events("web").into_iter().find(|event| event["reason"] == "SyncLoadBalancerFailed")
    })?;
    detail(format!("Warning: {}", text(&warning["message"])));
    ensure!(lab.balancer("web")["listeners"]["tcp:80"]["Status"] == "running", "web's listener has stopped");
    detail("Its load balancer stays up.");

    step("Deleting both Services");
    for name in ["web", "api"] {
        lab.cluster.delete_service(name);
        wait(lab, &format!("{name} is gone"), |cluster| cluster.service(name).is_none().then_some(Value::Null))?;
    }
    show_writes(lab);
    let left = lab.cloud.state();
    ensure!(left.as_object().is_some_and(|kinds| kinds.keys().all(|kind| kind == "routes")), "it left {left:#}");
    detail("Only the Nodes' routes are left in the account.");
    Ok(())
}

fn join(lab: &mut Alibaba) -> Result<()> {
    (1..=NODES).for_each(|number| drop(lab.add_node(number)));
    lab.start();
    for name in (1..=NODES).map(|number| format!("node-{number}")) {
        let node = wait(lab, &format!("{name} is initialised and has its route"), |cluster| {
            let node = cluster.node(&name).filter(|node| !has_taint(node, UNINITIALIZED))?;
            (condition(&node, "NetworkUnavailable")?["status"] == "False").then_some(node)
        })?;
        let zone = text(&node["metadata"]["labels"]["topology.kubernetes.io/zone"]);
        let (address, pods) = (text(&node["status"]["addresses"][0]["address"]), text(&node["spec"]["podCIDR"]));
        detail(format!("{name}  {zone}  {address}  pods {pods}"));
    }
    show_writes(lab);
    Ok(())
}

fn publish(lab: &mut Alibaba, service: &Service) -> Result<()> {
    let (start, name) = (Instant::now(), name(service));
    lab.cluster.create(service);
    let address = wait(lab, &format!("{name} has an address"), |cluster| {
        let ingress = &cluster.service(name)?["status"]["loadBalancer"]["ingress"][0];
        ingress.get("ip").or(ingress.get("hostname")).cloned()
    })?;
    detail(format!("{name} is at {} after {}.", text(&address), duration(start.elapsed())));
    show_writes(lab);
    Ok(())
}

fn show_writes(lab: &Alibaba) {
    lab.cloud.calls.wait_quiet(Duration::from_millis(500));
    cloud::show_writes(&lab.cloud.calls);
}

fn wait(lab: &mut Alibaba, what: &str, find: impl Fn(&Cluster) -> Option<Value>) -> Result<Value> {
    lab.manager.process().wait_until(what, || find(&lab.cluster))
}
