//! Whether the deletion brake holds anything, and whether a hold would outlast a restart.

use k8s_openapi::api::coordination::v1::Lease;

use super::{
    Basis, Cluster, Doctor, Finding, Outcome, Status,
    rights::{self, Right},
};
use crate::runtime::{brake, client::Resource};

const LEASES: Resource = Resource::of::<Lease>();

impl Doctor {
    /// Each kind has a Lease in `namespace`, whose name starts with `prefix`.
    pub async fn brake(&self, cluster: &Basis<Cluster>, flags: brake::Flags, place: (&str, &str), kinds: &[&str]) {
        let (namespace, prefix) = place;
        let leases: Vec<_> = kinds.iter().map(|kind| brake::lease_name(prefix, kind)).collect();
        if flags.is_on() {
            self.check("deletion-brake", async { holds(cluster.get()?, namespace, &leases).await }).await;
        }
    }
}

async fn holds(cluster: &Cluster, namespace: &str, leases: &[String]) -> Outcome {
    let mut findings = Vec::new();
    for name in leases {
        let lease: brake::Page = match cluster.client.find(&LEASES.object(namespace, name)).await {
            Ok(found) => found.map(|reply| reply.parse()).transpose()?.unwrap_or_default(),
            Err(error) => {
                findings.push(error.into());
                continue;
            }
        };
        if let Err(damage) = lease.holds() {
            let problem = format!("while Lease {namespace}/{name} cannot be read, nothing that is absent is deleted");
            findings.push(Finding::failed(problem, damage.to_string()));
        } else if let Some(note) = lease.note() {
            findings.push(Finding::failed(format!("Lease {namespace}/{name} holds deletes"), note));
        }
    }
    let right = |verb: &str| {
        let (group, resource) = (LEASES.group.into(), LEASES.plural.into());
        Right { verb: verb.into(), group, resource, ..Right::default() }.within(namespace)
    };
    let needed =
        leases.iter().flat_map(|name| [right("get").named(name), right("update").named(name), right("create")]);
    let needed = needed.map(|right| right.only_for("holds that outlast a restart")).collect();
    let (Ok(kept) | Err(kept)) = rights::held(cluster, needed, "grant them, or pass --deletion-brake=false").await;
    findings.extend(Some(kept).filter(|finding| finding.status != Status::Ok));
    Ok(Finding::gravest(findings).unwrap_or_else(|| Finding::ok("it holds nothing")))
}
