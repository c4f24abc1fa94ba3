//! Checks the cluster that the agent runs in, the one that it manages, and its standing with the hub.

use std::{fs, path::PathBuf};

use anyhow::{Context as _, Result};
use serde_json::Value;

use super::{
    Flags, REGISTRATION, RegistrationFlags, Settings, WHOLE, WORK, WorkFlags, gates,
    registration::{self, ADDONS, Driver, Endpoint, Hubs},
    work,
};
use crate::{
    doctor::{
        Basis, Cluster, Doctor, Finding, OrFix as _, Outcome, crds,
        rights::{self, Right},
    },
    ocm::{
        api::{
            cluster::{CLUSTER_CLAIMS, CLUSTER_PROPERTIES, MANAGED_CLUSTERS},
            work::{APPLIED_WORKS, MANIFEST_WORKS},
        },
        doctor::{Membership, read_secret},
        process::doctor::Host,
    },
    runtime::{
        client::{Resource, Source},
        feature_gates::Gate,
        flags::given,
        secret::Secret,
    },
};

/// The agent, or one half of it.
pub struct Patient {
    host: Host,
    settings: Settings,
    registration: Option<registration::Options>,
    work: Option<work::Options>,
}

impl Patient {
    pub fn whole(Flags { common, registration, work, process }: Flags) -> Result<Self> {
        let settings = common.read(&[gates::REGISTRATION.as_slice(), &gates::WORK].concat())?;
        let (registration, work) = (Some(registration.read(&settings)?), Some(work.read(&settings)?));
        Ok(Self { host: Host::new(process, &WHOLE)?, settings, registration, work })
    }

    pub fn registration(RegistrationFlags { common, registration, process }: RegistrationFlags) -> Result<Self> {
        let settings = common.read(&gates::REGISTRATION)?;
        let registration = Some(registration.read(&settings)?);
        Ok(Self { host: Host::new(process, &REGISTRATION)?, settings, registration, work: None })
    }

    pub fn work(WorkFlags { common, work, process }: WorkFlags) -> Result<Self> {
        let settings = common.read(&gates::WORK)?;
        settings.cluster_name.as_ref().context("--spoke-cluster-name is required")?;
        let work = Some(work.read(&settings)?);
        Ok(Self { host: Host::new(process, &WORK)?, settings, registration: None, work })
    }
}

/// `access` gives the RBAC of an agent, which is the operator's to define.
pub async fn examine(patient: Result<Patient>, access: fn(&str, &str) -> Vec<Value>, doctor: &Doctor) {
    let Some(patient) = doctor.settings(patient) else { return };
    let own = patient.host.examine(doctor).await;
    let (at_home, on_managed) = patient.rights(&access("", &patient.host.home));
    let fix = "let the klusterlet operator restore the agent's roles, or grant them as config/agent/rbac.yaml does";
    let permissions = async |name, cluster: &Basis<Cluster>, needed| {
        doctor.check(name, async { rights::held(cluster.get()?, needed, fix).await }).await;
    };
    let managed = if let Some(path) = &patient.settings.spoke_kubeconfig {
        permissions("permissions", &own, at_home).await;
        let managed = doctor.reach("managed", Source::file(path)).await;
        permissions("managed-permissions", &managed, on_managed).await;
        Some(managed)
    } else {
        permissions("permissions", &own, [at_home, on_managed].concat()).await;
        None
    };
    let (managed, fix) = (managed.as_ref().unwrap_or(&own), "apply those of config/crds, or let the operator do so");
    doctor.check("crds", async { crds::served(managed.get()?, &patient.managed_resources(), fix).await }).await;

    if let Some(options) = &patient.work {
        let place = (patient.host.namespace.as_str(), work::brake::PREFIX);
        doctor.brake(&own, options.brake, place, &[work::brake::WORKS.name]).await;
    }

    let membership = doctor.obtain("hub-credential", patient.membership(&own)).await;
    let Ok(membership) = membership.get() else {
        return doctor.note("hub", membership.get().map(|_| Finding::skipped("its credential is unknown")));
    };
    let hub = Box::pin(membership.examine(doctor)).await;
    let fix = "install Open Cluster Management's hub there, or upgrade it";
    let needed = [(membership.registers, MANAGED_CLUSTERS), (membership.works, MANIFEST_WORKS)];
    doctor.check("hub-crds", async { crds::served(hub.get()?, &chosen(needed), fix).await }).await;
    let is_apart = |path: &&PathBuf| membership.registers && **path != patient.settings.hub_kubeconfig;
    if let Some(path) =
        patient.work.as_ref().map(|work| &work.source).filter(is_apart).filter(|_| membership.credential.is_some())
    {
        doctor.reach("work-source", Source::file(path)).await;
    }
    if patient.manages_addons() {
        let addons = doctor.check("hub-addons", async { crds::served(hub.get()?, &[ADDONS], fix).await });
        doctor.leniently(addons).await;
    }
}

fn chosen(resources: impl IntoIterator<Item = (bool, Resource)>) -> Vec<Resource> {
    resources.into_iter().filter_map(|(is_needed, resource)| is_needed.then_some(resource)).collect()
}

impl Patient {
    fn registers_with(&self, gate: Gate) -> bool {
        self.registration.is_some() && self.settings.gates.is_on(gate)
    }

    fn manages_addons(&self) -> bool {
        self.registers_with(gates::ADDON_MANAGEMENT)
    }

    fn managed_resources(&self) -> Vec<Resource> {
        chosen([
            (self.work.is_some(), APPLIED_WORKS),
            (self.registers_with(gates::CLUSTER_CLAIM), CLUSTER_CLAIMS),
            (self.registers_with(gates::CLUSTER_PROPERTY), CLUSTER_PROPERTIES),
        ])
    }

    /// Those on the cluster that it runs in, and those on the cluster that it manages.
    fn rights(&self, objects: &[Value]) -> (Vec<Right>, Vec<Right>) {
        let (mut at_home, mut on_managed) = (Vec::new(), Vec::new());
        for (role, right) in rights::granted_by(objects) {
            let list = if role.contains(":management:") { &mut at_home } else { &mut on_managed };
            let is_other_half = (role.contains("-registration:") && self.registration.is_none())
                || (role.contains("-work:") && self.work.is_none());
            list.extend(self.narrow(role, right).filter(|_| !is_other_half));
        }
        (at_home, on_managed)
    }

    fn narrow(&self, role: &str, right: Right) -> Option<Right> {
        match (role.rsplit(':').next()?, &*right.resource) {
            ("addon-management", _) => self.manages_addons().then(|| right.only_for("add-ons")),
            ("execution", _) => Some(right.only_for("works that hold such objects")),
            ("extension-apiserver", _) => (right.verb == "get").then(|| right.only_for("/metrics")),
            (_, "subjectaccessreviews" | "serviceaccounts") => Some(right.only_for("works with an executor")),
            (_, "leases") => self.host.lease.as_ref()?.narrow(right),
            (_, "events") => self.host.for_events(right),
            (_, "configmaps") => self.host.for_profile(right),
            (_, "clusterclaims") => self.registers_with(gates::CLUSTER_CLAIM).then_some(right),
            (_, "clusterproperties") => self.registers_with(gates::CLUSTER_PROPERTY).then_some(right),
            // Only the Go agent uses these.
            (_, "pods" | "replicasets") => None,
            (_, "secrets") if matches!(&*right.verb, "patch" | "delete") => None,
            _ => Some(right),
        }
    }

    /// The hub Secret counts before the files, since the agent copies it over them at its start.
    async fn membership(&self, own: &Basis<Cluster>) -> Outcome<(Membership, Finding)> {
        let Settings { cluster_name, hub_folder, hub_kubeconfig, .. } = &self.settings;
        let mut membership = Membership {
            prefix: String::new(),
            bootstraps: Vec::new(),
            credential: self.work.as_ref().map(|work| Source::file(&work.source)),
            cluster_name: cluster_name.clone(),
            uses_certificates: true,
            registers: self.registration.is_some(),
            works: self.work.is_some(),
        };
        let Some(options) = &self.registration else {
            return Ok((membership, Finding::ok("it is in --workload-source-config")));
        };
        let bootstraps = match &options.hubs {
            Hubs::One(path) => std::slice::from_ref(path),
            Hubs::Several { candidates, .. } => candidates,
        };
        let endpoints: Vec<_> = bootstraps.iter().map(|path| Endpoint::read(path)).collect();
        if let [Err(error)] = &endpoints[..] {
            return Err(anyhow::anyhow!("{error:#}"))
                .or_fix("mount the bootstrap Secret, and check --bootstrap-kubeconfig");
        }
        membership.bootstraps = bootstraps.iter().map(|path| Source::file(path)).collect();
        membership.uses_certificates = matches!(options.driver, Driver::Csr);

        let secret = match async { read_secret(own.get()?, &self.host.home, &options.hub_secret).await }.await {
            Err(_) if hub_kubeconfig.exists() => None,
            other => other?,
        };
        let secret: Option<Secret> = secret.filter(|secret| secret.source().is_some());
        let stored = |key: &str| match &secret {
            Some(secret) => secret.text(key),
            None if key == "kubeconfig" => fs::read_to_string(hub_kubeconfig).ok(),
            None => given(fs::read_to_string(hub_folder.join(key)).ok()),
        };
        membership.cluster_name = cluster_name.clone().or_else(|| stored("cluster-name"));
        let Some(kubeconfig) = stored("kubeconfig") else {
            return Ok((Membership { credential: None, ..membership }, Finding::ok("there is none yet")));
        };
        let is_same_hub =
            Endpoint::parse(&kubeconfig).is_ok_and(|ours| endpoints.iter().flatten().any(|it| *it == ours));
        let renamed = |flag: &Option<String>, key| flag.as_ref().zip(stored(key)).is_some_and(|(new, old)| *new != old);
        if !is_same_hub || renamed(cluster_name, "cluster-name") || renamed(&self.settings.agent_id, "agent-name") {
            let what = if is_same_hub {
                "cluster name or agent ID than the flags"
            } else {
                "hub than the bootstrap kubeconfig"
            };
            let detail = format!("it is for another {what}, so the agent would ask to join anew");
            let finding = Finding::warning(detail, "if that is not meant, put the earlier settings back");
            return Ok((Membership { credential: None, ..membership }, finding));
        }
        let (credential, place) = match &secret {
            Some(secret) => (secret.source(), format!("Secret {}/{}", self.host.home, options.hub_secret)),
            None => (Some(Source::file(hub_kubeconfig)), hub_kubeconfig.display().to_string()),
        };
        Ok((Membership { credential, ..membership }, Finding::ok(format!("it is in {place}"))))
    }
}
