//! The story of `deckhand gce`: Nodes join, Services get load balancers, drift is repaired, and nothing is left.

use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, ensure};
use lab::cloud::{Cluster, Service, ingress_ip};
use lab::gce::{Balancer, Cloud, Gce, ZONES};
use lab::object::{condition, items, text};
use serde_json::json;

use crate::cloud::{self, show_writes};
use crate::narrator::{self, detail, duration, step};

pub fn run(binary: &Path, keep: bool) -> Result<ExitCode> {
    let mut gce = Gce::on(cloud::start_cluster("Compute Engine")?, binary)?;
    gce.with_routes().flag("--drift-sweep-period=2s");
    let outcome = tell(&mut gce).inspect_err(narrator::error);
    if keep {
        cloud::linger(&gce.cluster, &gce.manager)?;
    }
    Ok(cloud::finish(gce, &outcome))
}

fn tell(gce: &mut Gce) -> Result<()> {
    step("Three Nodes join, and `deckhand gce` starts");
    join(gce)?;

    step("Creating an external and an internal Service");
    let web = publish(gce, "web", &Service::new("web"))?;
    let internal = Service::new("db").annotation("networking.gke.io/load-balancer-type", "Internal");
    publish(gce, "db", &internal.ports("TCP", &[5432]))?;

    step("Moving web from port 80 to 8080");
    gce.cluster.patch_service("web", &json!({"spec": {"ports": Service::port_list("TCP", &[8080])}}));
    let rule = wait(gce, "the forwarding rule has the new port", |cloud, _| {
        let is_finished = cloud.pending_operations() == 0 && cloud.names("addresses").is_empty();
        cloud.get("forwardingRules", &web.name).filter(|rule| rule["portRange"] == "8080-8080" && is_finished)
    })?;
    ensure!(rule["IPAddress"] == web.ip, "the address changed from {} to {}", web.ip, rule["IPAddress"]);
    detail(format!("A forwarding rule cannot be edited, so it was replaced. The address is still {}.", web.ip));
    show_writes(&gce.cloud.calls);

    step("Deleting web's firewall rule behind its back");
    let start = Instant::now();
    gce.cloud.delete("firewalls", &web.firewall());
    wait(gce, "the firewall rule is back", |cloud, _| cloud.get("firewalls", &web.firewall()))?;
    detail(format!("The sweep, set to every 2 s here, put it back in {}.", duration(start.elapsed())));
    show_writes(&gce.cloud.calls);

    step("Deleting both Services");
    for name in ["web", "db"] {
        gce.cluster.delete_service(name);
        wait(gce, &format!("{name} is gone"), |_, cluster| cluster.service(name).is_none().then_some(()))?;
    }
    let left = gce.cloud.inventory();
    ensure!(left.iter().all(|resource| resource.starts_with("routes/")), "it left {left:?}");
    detail(format!("Only the Nodes' {} routes are left in the project.", left.len()));
    show_writes(&gce.cloud.calls);
    Ok(())
}

fn join(gce: &mut Gce) -> Result<()> {
    for (index, zone) in ZONES.into_iter().enumerate() {
        gce.add_node(&Gce::node_name(index), zone);
    }
    gce.start();
    for name in (0..ZONES.len()).map(Gce::node_name) {
        let node = wait(gce, &format!("{name} has its addresses and its route"), |_, cluster| {
            let node = cluster.node(&name)?;
            let is_routed = condition(&node, "NetworkUnavailable")?["status"] == "False";
            (is_routed && items(&node["status"]["addresses"]).len() > 1).then_some(node)
        })?;
        let (zone, address) =
            (&node["metadata"]["labels"]["topology.kubernetes.io/zone"], &node["status"]["addresses"][0]);
        detail(format!(
            "{name}  {}  {}  pods {}",
            text(zone),
            text(&address["address"]),
            text(&node["spec"]["podCIDR"])
        ));
    }
    show_writes(&gce.cloud.calls);
    Ok(())
}

fn publish(gce: &mut Gce, service: &str, object: &Service) -> Result<Balancer> {
    let (start, name) = (Instant::now(), gce.add_service(object));
    let ip = wait(gce, &format!("{service} has an address"), |cloud, cluster| {
        let is_finished = cloud.pending_operations() == 0 && cloud.names("addresses").is_empty();
        ingress_ip(&cluster.service(service)?).filter(|_| is_finished).map(String::from)
    })?;
    detail(format!("{service} is at {ip} after {}.", duration(start.elapsed())));
    show_writes(&gce.cloud.calls);
    Ok(Balancer { name, ip })
}

fn wait<T>(gce: &mut Gce, what: &str, find: impl Fn(&Cloud, &Cluster) -> Option<T>) -> Result<T> {
    gce.manager.process().wait_until(what, || find(&gce.cloud, &gce.cluster))
}
