//! Checks the cluster, the webhooks, and the storage classes that DiskConfigs name.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use super::{
    Flags,
    api::DISK_CONFIGS,
    driver::Supported,
    names,
    observed::{CLASSES, Class, Config},
    permissions, variable,
    webhook::{self, check_class},
};
use crate::{
    doctor::{
        Cluster, Doctor, Finding, Outcome, crds,
        lease::Lease,
        listed,
        rights::{self, Right},
    },
    runtime::{
        client::{Path, Source},
        flags::given,
    },
};

pub async fn examine(flags: Flags, doctor: &Doctor) {
    if doctor.settings(super::rules()).is_none() {
        return;
    }
    let namespace: Option<String> = given(flags.leader_election_namespace);
    let home = super::home(namespace.clone());
    let namespace = namespace.unwrap_or_else(|| home.clone());
    let lease = flags.leader_elect.then(|| Lease { namespace, name: names::CONTROLLER.into() });

    let cluster = doctor.reach_own(Source::from_flag(flags.kubeconfig)).await;
    let issues_certificates = !flags.webhook.certificate_files().exist();
    let narrow = |right: Right| match &*right.resource {
        "leases" => lease.as_ref()?.narrow(right),
        "events" => Some(right.only_for("Events")),
        "secrets" | "mutatingwebhookconfigurations" | "validatingwebhookconfigurations" => {
            // Each name is granted for both kinds, and exists in one.
            let is_real =
                right.resource == "secrets" || right.name.is_empty() || right.name.contains(&right.resource[..8]);
            (issues_certificates && is_real).then_some(right)
        }
        _ => Some(right),
    };
    let objects = permissions::access("", &home);
    let needed = rights::granted_by(&objects).into_iter().filter_map(|(_, right)| narrow(right));
    let fix = "after a swap from Discoblocks, apply config/disk-config/added-rbac.yaml; rbac.yaml there has them all";
    doctor.check("permissions", async { rights::held(cluster.get()?, needed.collect(), fix).await }).await;
    let fix = "kubectl apply -f config/disk-config/crd.yaml";
    let defined =
        doctor.obtain("crds", async { Ok(((), crds::served(cluster.get()?, &[DISK_CONFIGS], fix).await?)) }).await;
    doctor.lease(&cluster, lease.as_ref()).await;
    doctor.check("storage-classes", async { classes(defined.get().and(cluster.get())?).await }).await;
    Box::pin(webhook::examine(&flags.webhook, &home, &cluster, &defined, doctor)).await;
}

pub(super) async fn list<T: DeserializeOwned>(cluster: &Cluster, path: &Path) -> Outcome<Vec<T>> {
    Ok(cluster.client.get(path).await?.items()?)
}

async fn classes(cluster: &Cluster) -> Outcome {
    let classes: Vec<Class> = list(cluster, &CLASSES.collection("")).await?;
    let configs: Vec<Config> = list(cluster, &DISK_CONFIGS.collection("")).await?;
    let supported = Supported::parse(&variable("SUPPORTED_CSI_DRIVERS"));
    let mut users = BTreeMap::<&str, Vec<&Config>>::new();
    for config in configs.iter().filter(|config| !config.is_deleting) {
        users.entry(&config.class).or_default().push(config);
    }
    let faults = users.iter().filter_map(|(name, configs)| {
        let (fault, fix) = match classes.iter().find(|class| class.metadata.name == *name) {
            Some(class) => {
                (check_class(class, &supported).err()?, "correct the StorageClass, or SUPPORTED_CSI_DRIVERS")
            }
            None => ("does not exist".into(), "create the StorageClass"),
        };
        let more = if configs.len() > 1 { format!(" and {} more", configs.len() - 1) } else { String::new() };
        let Config { namespace, name: first, .. } = configs.first()?;
        Some(Finding::failed(format!("{name}, of DiskConfig {namespace}/{first}{more}, {fault}"), fix))
    });
    if let Some(fault) = Finding::gravest(faults) {
        return Err(fault);
    }
    let usable = classes.iter().filter(|class| check_class(class, &supported).is_ok());
    let usable = listed(usable.map(|class| &class.metadata.name), ", ");
    Ok(if usable.is_empty() {
        let fix = "list a class's provisioner in SUPPORTED_CSI_DRIVERS, and give the class allowVolumeExpansion: true";
        Finding::warning("no StorageClass could serve a DiskConfig", fix)
    } else {
        Finding::ok(format!("usable: {usable}"))
    })
}
