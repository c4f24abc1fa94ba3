//! Objects come and go under ever new names, while the program's memory and open files are watched.

use std::path::Path;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use lab::disk::{self, Installation, Rights, Tenant};
use lab::object::name;
use lab::{Agent, Lab, Operator, eventually};
use serde_json::json;

use crate::cloud::{Program, Provider, Run};
use crate::meter::Meter;
use crate::report;

const SAMPLES: u32 = 6;
/// Lets one round's work end before the next round, or a sample.
const REST: Duration = Duration::from_secs(2);
/// Of works, Services or pods in a round.
const OBJECTS: usize = 4;
const STANDING_NODES: usize = 10;

pub struct Sample {
    pub after: Duration,
    pub rounds: usize,
    pub anonymous: f64,
    pub descriptors: usize,
}

/// Repeats `round`, which leaves the cluster as it found it, and prints the samples.
fn soak(pid: u32, length: Duration, mut round: impl FnMut(usize) -> Result<()>) -> Result<()> {
    let (start, meter) = (Instant::now(), Meter::start(pid));
    let (mut rounds, mut samples) = (0, Vec::new());
    for due in (1..=SAMPLES).map(|sample| length * sample / SAMPLES) {
        while start.elapsed() < due {
            round(rounds)?;
            rounds += 1;
            sleep(REST);
        }
        eprintln!("  {rounds} rounds");
        let (anonymous, descriptors) = (meter.anonymous_now()?, meter.descriptors()?);
        samples.push(Sample { after: start.elapsed(), rounds, anonymous, descriptors });
    }
    println!("\n{}", report::soak(&samples));
    meter.finish().map(drop)
}

fn names(round: usize) -> [String; OBJECTS] {
    std::array::from_fn(|index| format!("churn-{round}-{index}"))
}

/// Works are created, changed and deleted.
pub fn agent(binary: &Path, length: Duration) -> Result<()> {
    let mut agent = Agent::named(&Lab::start()?, binary, "soak")?;
    agent.start().wait_joined();
    soak(agent.process().pid(), length, |round| {
        for name in names(round) {
            let spec = |text| json!({"workload": {"manifests": [agent.config_map(&name, &json!({"text": text}))]}});
            let path = agent.workload_path("v1", &format!("configmaps/{name}"));
            agent.create_work(&name, &spec("old"));
            agent.wait_work_condition(&name, "Applied", "True");
            agent.update_work(&name, &spec("new"));
            eventually("the change arrives", || agent.managed().get(&path).filter(|it| it["data"]["text"] == "new"));
            agent.delete_work(&name);
            eventually("the work is gone", || agent.work(&name).is_none());
        }
        Ok(())
    })
}

/// A Klusterlet is created, changed and deleted.
pub fn klusterlet(binary: &Path, length: Duration) -> Result<()> {
    let mut operator = Operator::new(binary)?;
    soak(operator.start().process().pid(), length, |round| {
        let name = format!("churn-{round}");
        for image in ["a:v1", "a:v2"] {
            let (mode, namespace) = (json!({"mode": "Singleton"}), format!("open-cluster-management-{name}"));
            let spec =
                json!({"clusterName": name, "namespace": namespace, "deployOption": mode, "imagePullSpec": image});
            operator.put_klusterlet(&name, &spec);
            operator.wait_applied(&name);
        }
        operator.remove_klusterlet(&name);
        // No controller here ends a namespace.
        let (cluster, path) = (operator.cluster(), format!("/api/v1/namespaces/open-cluster-management-{name}"));
        let mut namespace = eventually("the namespace is terminating", || cluster.get(&path));
        namespace["spec"]["finalizers"] = json!([]);
        cluster.replace(&format!("{path}/finalize"), &namespace);
        Ok(())
    })
}

/// Services get their load balancers, a Node joins and leaves, and the Services go.
pub fn cloud<P: Provider>(binary: &Path, length: Duration) -> Result<()> {
    let mut run = Run::<P>::open(Program::Deckhand(binary), STANDING_NODES)?;
    soak(run.lab.manager().start().process().pid(), length, |round| {
        let lab = &run.lab;
        let cluster = lab.cluster();
        let standing = cluster.list("/api/v1/nodes");
        (0..OBJECTS).for_each(|index| lab.add_service(round * OBJECTS + index, STANDING_NODES));
        lab.add_node(STANDING_NODES + round);
        let services = cluster.list("/api/v1/namespaces/default/services?fieldSelector=spec.type%3DLoadBalancer");
        for service in services.iter().map(name) {
            cluster.wait_service(service, "it has an address", |it| it["status"]["loadBalancer"]["ingress"].is_array());
        }
        eventually("the new Node is a backend", || lab.has_backends(STANDING_NODES + 1));
        let is_new = |node: &&str| standing.iter().all(|old| name(old) != *node);
        cluster.list("/api/v1/nodes").iter().map(name).filter(is_new).for_each(|node| cluster.delete_node(node));
        eventually("the Node is a backend no more", || lab.has_backends(STANDING_NODES));
        services.iter().for_each(|service| cluster.delete_service(name(service)));
        services.iter().for_each(|service| cluster.wait_service_gone(name(service)));
        cluster.delete("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices");
        cluster.delete("/api/v1/namespaces/default/pods?gracePeriodSeconds=0");
        lab.calls().forget();
        Ok(())
    })
}

/// A DiskConfig gives pods their claims, and then all of them go.
pub fn disk_config(binary: &Path, length: Duration) -> Result<()> {
    let cluster = Arc::new(disk::Cluster::start()?);
    let mut deckhand = Installation::new(&cluster, binary, Rights::All)?;
    let pid = deckhand.serve()?.process().pid();
    let tenant = Tenant::new(&cluster, "soak");
    soak(pid, length, |round| {
        let config = format!("data-{round}");
        tenant.add_config(&config, &json!({}));
        for pod in names(round) {
            tenant.run(&pod, &json!({"spec": {"nodeName": "soak"}}));
            tenant.remove(&format!("pods/{pod}"));
        }
        tenant.remove(&format!("diskconfigs/{config}"));
        tenant.claims().iter().for_each(|claim| tenant.remove(&format!("persistentvolumeclaims/{}", name(claim))));
        Ok(())
    })
}
