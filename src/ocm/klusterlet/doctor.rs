//! Checks the operator's own cluster, and each Klusterlet's way to its hub and, if hosted, to its managed cluster.

use super::{
    Flags, PROGRAM,
    layout::{BOOTSTRAP_SECRET, HUB_SECRET, Layout, MANAGED_SECRET},
    operator_access,
    wanted::gates::Gates,
};
use crate::{
    doctor::{
        Basis, Cluster, Doctor, Finding, Outcome, crds, listed,
        rights::{self, Right},
    },
    ocm::{
        api::klusterlet::{KLUSTERLETS, Klusterlet},
        doctor::{Membership, read_secret},
        process::doctor::Host,
    },
    runtime::client::Source,
};

pub async fn examine(Flags { options, process, .. }: Flags, doctor: &Doctor) {
    let Some(host) = doctor.settings(Host::new(process, &PROGRAM)) else { return };
    let cluster = host.examine(doctor).await;
    let fix = "kubectl apply -f config/klusterlet/crd.yaml";
    let defined =
        doctor.obtain("crds", async { Ok(((), crds::served(cluster.get()?, &[KLUSTERLETS], fix).await?)) }).await;
    let klusterlets = doctor.obtain("klusterlets", async { list(defined.get().and(cluster.get())?).await }).await;
    let klusterlets = klusterlets.get().map_or(&[][..], Vec::as_slice);

    let uses_policies = klusterlets.iter().any(|klusterlet| Gates::of(&klusterlet.spec).network_policies());
    let narrow = |right: Right| match &*right.resource {
        "leases" => host.lease.as_ref()?.narrow(right),
        "events" => host.for_events(right),
        "subjectaccessreviews" => Some(right.only_for("/metrics")),
        "nodes" => (options.deployment_replicas <= 0).then_some(right),
        "networkpolicies" => uses_policies.then_some(right),
        _ => Some(right),
    };
    let objects = operator_access("", "");
    let needed = rights::granted_by(&objects).into_iter().filter_map(|(_, right)| narrow(right));
    let fix = "grant them as config/klusterlet/rbac.yaml does";
    doctor.check("permissions", async { rights::held(cluster.get()?, needed.collect(), fix).await }).await;

    for klusterlet in klusterlets {
        Box::pin(examine_klusterlet(klusterlet, &cluster, doctor)).await;
    }
}

async fn list(cluster: &Cluster) -> Outcome<(Vec<Klusterlet>, Finding)> {
    let mut items: Vec<Klusterlet> = cluster.client.get(&KLUSTERLETS.collection("")).await?.items()?;
    items.retain(|klusterlet| !klusterlet.meta().is_deleting());
    let names = listed(items.iter().map(|klusterlet| &klusterlet.meta().name), ", ");
    Ok((items, Finding::ok(if names.is_empty() { "there is none" } else { &names })))
}

async fn examine_klusterlet(klusterlet: &Klusterlet, cluster: &Basis<Cluster>, doctor: &Doctor) {
    let layout = Layout::of(klusterlet);
    let name = |check: &str| format!("{}/{check}", layout.name);
    let secrets = doctor.obtain(&name("secrets"), async { secrets(klusterlet, &layout, cluster.get()?).await }).await;
    let Ok((membership, managed)) = secrets.get() else {
        return doctor.note(&name("hub"), secrets.get().map(|_| Finding::skipped("its Secrets are unknown")));
    };
    if let Some(source) = managed {
        let managed = doctor.reach(&name("managed"), source.clone()).await;
        let objects = operator_access("", "");
        let needed = rights::granted_by(&objects).into_iter().map(|(_, right)| right).filter(is_needed_when_hosted);
        let fix = format!("put a kubeconfig with more rights in the Secret {MANAGED_SECRET}");
        let permissions = async { rights::held(managed.get()?, needed.collect(), &fix).await };
        doctor.check(&name("managed-permissions"), permissions).await;
    }
    membership.examine(doctor).await;
}

/// The operator does not watch a hosted Klusterlet's managed cluster.
fn is_needed_when_hosted(right: &Right) -> bool {
    match &*right.resource {
        "namespaces" | "serviceaccounts" | "customresourcedefinitions" => !right.is_to_follow(),
        "appliedmanifestworks" => true,
        _ => right.group == "rbac.authorization.k8s.io" && !right.is_to_follow(),
    }
}

/// The ways to the hub, and the way to the managed cluster if that is another.
async fn secrets(
    klusterlet: &Klusterlet,
    layout: &Layout,
    cluster: &Cluster,
) -> Outcome<((Membership, Option<Source>), Finding)> {
    let namespace = &layout.agent_namespace;
    let require = async |name: &str, leads_to: &str| {
        read_secret(cluster, namespace, name).await?.and_then(|secret| secret.source()).ok_or_else(|| {
            let fix = format!("kubectl -n {namespace} create secret generic {name} --from-file=kubeconfig=FILE");
            Finding::failed(format!("no Secret {namespace}/{name} holds a kubeconfig for {leads_to}"), fix)
        })
    };
    let managed = if layout.is_hosted { Some(require(MANAGED_SECRET, "the managed cluster").await?) } else { None };
    // With several hubs, the Secrets have names that the operator may not read.
    let has_one_hub = !Gates::of(&klusterlet.spec).multiple_hubs();
    let bootstrap = if has_one_hub { Some(require(BOOTSTRAP_SECRET, "the hub").await?) } else { None };
    let joined = read_secret(cluster, namespace, HUB_SECRET).await?.unwrap_or_default();
    let named = Some(klusterlet.spec.cluster_name.clone()).filter(|name| !name.is_empty());
    let driver = klusterlet.spec.registration_configuration.as_ref().and_then(|it| it.registration_driver.as_ref());
    let membership = Membership {
        prefix: format!("{}/", layout.name),
        bootstraps: bootstrap.into_iter().collect(),
        credential: joined.source(),
        cluster_name: named.or_else(|| joined.text("cluster-name")),
        uses_certificates: driver.is_none_or(|driver| driver.auth_type != "awsirsa"),
        registers: true,
        works: true,
    };
    let state = if membership.credential.is_some() { "has a hub credential" } else { "has no hub credential yet" };
    Ok(((membership, managed), Finding::ok(format!("the agent in {namespace} {state}"))))
}
