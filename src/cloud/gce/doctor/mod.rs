//! Checks the cluster, the rights of each account that the controllers act as, and the project.

mod cloud;
mod needs;

use std::path::PathBuf;

use anyhow::Result;

use self::needs::Needs;
use super::{
    Flags,
    api::{Config, Options},
    balancer::{self, IdState},
    controllers::{Lineup, Name},
    process::{Leadership, NAMESPACE},
};
use crate::{
    cloud::Brakes,
    doctor::{Basis, Cluster, Doctor, Finding, Outcome, crds, lease::Lease, rights, tls},
    plan::Mode,
    runtime::{
        client::{self, Source},
        flags::given,
    },
};

const GRANT: &str = "grant them as config/gce/rbac.yaml does";

pub async fn examine(flags: Flags, doctor: &Doctor) {
    let Flags { cloud_config, multi_project, requests_per_minute, dry_run, controllers, cluster, election, port } =
        flags;
    let mode = Mode::of(dry_run);
    let settings = || -> Result<_> {
        let path: Option<PathBuf> = given(cloud_config);
        let config = path.as_deref().map(Config::read).transpose()?.unwrap_or_default();
        super::own_credentials::guard(&config, path.as_deref())?;
        let files = port.is_on().then(|| port.authorities().and_then(|_| port.certificate_files())).transpose()?;
        Ok((Lineup::new(controllers, election.place())?, Leadership::new(election, mode)?, config, files))
    };
    let Some((lineup, leadership, config, files)) = doctor.settings(settings()) else { return };
    let leases: Vec<_> = leadership.elections().iter().filter_map(Lease::of).collect();

    let has_accounts = cluster.use_service_account_credentials && mode == Mode::Apply;
    let cluster = doctor.reach_own(cluster.source()).await;
    let mut makes_id = false;
    if lineup.names.iter().any(|name| matches!(name, Name::Service | Name::GkeService)) {
        let id = doctor.obtain("cluster-id", async { cluster_id(cluster.get()?, &lineup, &config).await }).await;
        makes_id = id.get().is_ok_and(|is_missing| *is_missing);
    }
    let kinds = lineup.custom_resources();
    if !kinds.is_empty() {
        let fix =
            "turn off the controller that reads it, or install the CRD: GKE has them, and config/gke-tenant has one";
        doctor.check("crds", async { crds::served(cluster.get()?, &kinds, fix).await }).await;
    }
    let needs = Needs {
        names: &lineup.names,
        kinds: &kinds,
        leases: &leases,
        mode,
        has_accounts,
        serves: port.is_on(),
        makes_id,
    };
    permissions(&needs, &cluster, doctor).await;
    doctor.lease(&cluster, leases.first()).await;
    if let Some(lease) = leases.get(1) {
        doctor.check("migration-lease", async { lease.holder(cluster.get()?).await }).await;
    }
    if mode == Mode::Apply {
        let (flags, place) = lineup.brake();
        doctor.brake(&cluster, flags, place, &Brakes::KINDS).await;
    }
    if let Some(files) = files {
        let pair = doctor.serving_certificate(files.as_ref());
        doctor.note("tls-profile", tls::profile_in_flags(&port.tls, pair.as_ref()));
        for (purpose, path) in port.delegates() {
            doctor.reach(purpose, Source::file(&path)).await;
        }
    }
    let multi_project = multi_project && !lineup.expects_tenants();
    let options = Options { multi_project, requests_per_minute, mode: Mode::DryRun };
    Box::pin(cloud::examine(config, options, &lineup.names, doctor)).await;
}

async fn permissions(needs: &Needs<'_>, cluster: &Basis<Cluster>, doctor: &Doctor) {
    for (account, needed) in needs.by_account() {
        let Some(account) = account else {
            doctor.check("permissions", async { rights::held(cluster.get()?, needed, GRANT).await }).await;
            continue;
        };
        let user = format!("system:serviceaccount:{NAMESPACE}:{account}");
        let held = async { rights::held_by(&cluster.get()?.client, Some(&user), needed, GRANT).await };
        doctor.check(&format!("permissions/{account}"), held).await;
    }
}

/// Gives whether the role would have to make one.
async fn cluster_id(cluster: &Cluster, lineup: &Lineup, config: &Config) -> Outcome<(bool, Finding)> {
    let takes = [Name::Service, Name::GkeService].map(|name| lineup.names.contains(&name));
    match balancer::inspect_id(&cluster.client, lineup.balancer(), config, takes).await {
        Ok(IdState::Known(id)) => Ok((false, Finding::ok(format!("it is {id:?}")))),
        Ok(IdState::ToBeMade) => Ok((true, Finding::ok("there is none yet, and the first load balancer makes one"))),
        Ok(IdState::Lost { service }) => Err(Finding::failed(
            format!("ConfigMap {NAMESPACE}/ingress-uid is missing, although Service {service} has a load balancer"),
            format!(
                "take the ID from the health check k8s-ID-node or the instance group k8s-ig--ID, and run kubectl -n \
                 {NAMESPACE} create configmap ingress-uid --from-literal=uid=ID --from-literal=provider-uid=ID"
            ),
        )),
        Err(error) => Err(match error.downcast::<client::Error>() {
            Ok(error) => error.into(),
            Err(error) => Finding::failed(format!("ConfigMap {NAMESPACE}/ingress-uid: {error:#}"), "correct it"),
        }),
    }
}
