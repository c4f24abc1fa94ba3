//! The leader's lease, and the second one under which controllers move over from kube-controller-manager.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use serde::Deserialize;
use tracing::info;

use super::Accounts;
use crate::{
    cloud::gce::controllers::Name,
    plan::Mode,
    runtime::{
        election::{self, Election},
        files,
        flags::given,
        shutdown::Shutdown,
    },
};

const COMPONENT: &str = "cloud-controller-manager";

#[derive(clap::Args)]
#[command(next_help_heading = "Leader election")]
#[group(id = "gce-election")]
pub struct Flags {
    #[command(flatten)]
    election: election::Flags,
    /// Run some controllers only under a second lease, which kube-controller-manager contends for too
    #[arg(long)]
    enable_leader_migration: bool,
    /// Which lease and which controllers, as a `LeaderMigrationConfiguration`
    #[arg(long, value_name = "FILE")]
    leader_migration_config: Option<String>,
}

pub struct Leadership {
    election: Election,
    migration: Option<Migration>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Migration {
    kind: String,
    leader_name: String,
    resource_lock: Option<String>,
    #[serde(default)]
    controller_leaders: Vec<Leader>,
}

#[derive(Deserialize)]
struct Leader {
    name: String,
    component: String,
}

impl Flags {
    /// The lease's namespace and name.
    pub fn place(&self) -> (String, String) {
        self.election.place(COMPONENT)
    }
}

impl Leadership {
    pub fn new(flags: Flags, mode: Mode) -> Result<Self> {
        let Flags { election, enable_leader_migration, leader_migration_config } = flags;
        let election = election.check(COMPONENT)?;
        let Some(lease) = election.lease().filter(|_| mode == Mode::Apply) else {
            return Ok(Self { election: Election::OFF, migration: None });
        };
        let migration = enable_leader_migration.then(|| Migration::read(given(leader_migration_config))).transpose()?;
        ensure!(
            migration.as_ref().is_none_or(|migration| migration.leader_name != lease),
            "leaderName in --leader-migration-config must differ from --leader-elect-resource-name"
        );
        Ok(Self { election, migration })
    }

    /// The leader's, and then the migration's.
    pub fn elections(&self) -> Vec<Election> {
        let names = self.election.lease().into_iter().chain(self.migration.as_ref().map(|it| &*it.leader_name));
        names.map(|name| self.election.with_lease(name)).collect()
    }

    /// Calls `run` for the controllers that each lease covers, once it is held. An error if one is lost.
    pub async fn lead<Running: Future<Output = ()>>(
        self,
        accounts: &Accounts,
        shutdown: &Shutdown,
        names: &[Name],
        run: impl Fn(Vec<Name>) -> Running,
    ) -> Result<()> {
        let work = |names| {
            let running = run(names);
            shutdown.drain(Box::pin(async move {
                running.await;
                Ok(())
            }))
        };
        let Some(migration) = self.migration else {
            return self.election.lead(accounts.for_leases(), shutdown, work(names.into())).await;
        };
        let (staying, moving) = migration.split(names);
        let second =
            self.election.with_lease(&migration.leader_name).lead(accounts.for_leases(), shutdown, work(moving));
        let both = async { tokio::try_join!(work(staying), Box::pin(second)).map(drop) };
        self.election.lead(accounts.for_leases(), shutdown, Box::pin(both)).await
    }
}

impl Migration {
    const KIND: &str = "LeaderMigrationConfiguration";

    fn read(path: Option<PathBuf>) -> Result<Self> {
        let Some(path) = path else {
            // Kubernetes' default also names routes and Services, but by names that no controller has any more.
            let controller_leaders = vec![Leader { name: Name::Lifecycle.full().into(), component: "*".into() }];
            let leader_name = "cloud-provider-extraction-migration".into();
            return Ok(Self { kind: Self::KIND.into(), leader_name, resource_lock: None, controller_leaders });
        };
        let migration = files::read_text(&path).map_err(Into::into).and_then(|text| Self::parse(&text));
        migration.with_context(|| format!("read --leader-migration-config {}", path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        let migration: Self = serde_saphyr::from_str(text)?;
        ensure!(migration.kind == Self::KIND, "kind must be {}", Self::KIND);
        ensure!(!migration.leader_name.is_empty(), "leaderName must name a Lease");
        ensure!(migration.resource_lock.as_ref().is_none_or(|lock| lock == "leases"), "resourceLock must be leases");
        Ok(migration)
    }

    /// The controllers for the first lease and for the second. Those given to another component are in neither.
    fn split(&self, names: &[Name]) -> (Vec<Name>, Vec<Name>) {
        let (mut staying, mut moving) = (Vec::new(), Vec::new());
        for name in names {
            let leader = self.controller_leaders.iter().rfind(|leader| leader.name == name.full());
            match leader.map(|leader| leader.component.as_str()) {
                None => staying.push(*name),
                Some("*" | COMPONENT) => moving.push(*name),
                Some(component) => info!(controller = name.full(), component, "leaving a controller to another"),
            }
        }
        (staying, moving)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_controller_runs_under_one_lease_or_none() {
        let text = "kind: LeaderMigrationConfiguration\nleaderName: moving\ncontrollerLeaders:\n\
            - {name: node-route-controller, component: cloud-controller-manager}\n\
            - {name: node-ipam-controller, component: kube-controller-manager}\n";
        let split = Migration::parse(text).unwrap().split(&[Name::Node, Name::Route, Name::Ipam]);
        assert_eq!(split, (vec![Name::Node], vec![Name::Route]));
        assert!(Migration::parse(&format!("{text}resourceLock: endpoints")).is_err());
    }
}
