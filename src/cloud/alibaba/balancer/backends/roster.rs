//! Every group that a Service should have, with its backends as the cloud names them.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use anyhow::{Result, ensure};

use super::{
    Backend, Families, Gathered, Group, Host, Interfaces, Known, Server, Slot,
    gates::Verdict,
    interfaces::Location,
    select::{Choice, Policy, Target},
};
use crate::cloud::alibaba::balancer::{Job, annotations::IGNORE_WEIGHT_UPDATE};

#[derive(Default)]
pub struct Roster<'a> {
    pub groups: Vec<Group>,
    /// What each Pod's gate should say once the groups are so, by the Pod's key.
    pub verdicts: BTreeMap<&'a str, Verdict>,
    /// Addresses without an interface: those that should have one, and those that cannot.
    pub invalid: BTreeSet<IpAddr>,
    pub outside: BTreeSet<IpAddr>,
    pub known: Known,
}

impl<'a> Roster<'a> {
    pub async fn draw_up(
        job: &Job<'_>,
        slots: Vec<Slot>,
        hosts: &[Host],
        gathered: &'a Gathered,
        interfaces: &Interfaces<'_>,
        known: &Known,
    ) -> Result<Self> {
        let (policy, families) = (Policy::read(job)?, Families::of(job));
        let (mut roster, mut chosen, mut taken) = (Self::default(), Vec::new(), BTreeSet::new());
        for slot in slots {
            let users = job.users_group(&slot.port)?.map(str::to_owned);
            if !taken.insert(users.clone().unwrap_or_else(|| slot.name.clone())) {
                continue;
            }
            let mut serving = gathered.serving(&slot.port);
            serving.retain(|(endpoint, _)| families.include(endpoint.address));
            if !job.is_eni() {
                // They are reached through the nodes.
                serving.iter().for_each(|(endpoint, _)| roster.judge(endpoint.pod.as_deref(), Verdict::Registered));
            }
            let choices = policy.choose(&slot, hosts, &serving);
            chosen.push((slot, users, choices));
        }

        let by_interface = chosen.iter().filter(|(slot, ..)| !slot.is_by_address).flat_map(|(.., choices)| choices);
        let pods = by_interface
            .filter_map(|choice| if let Target::Pod(endpoint) = choice.target { Some(endpoint) } else { None });
        roster.known = interfaces.locate(job, &pods.collect::<Vec<_>>(), known).await?;

        let keeps_weights = job.annotations.is_on(&IGNORE_WEIGHT_UPDATE);
        for (slot, users, choices) in chosen {
            let mut group = Group { name: slot.name.clone(), users, keeps_weights, ..Group::default() };
            for choice in choices {
                roster.enter(&mut group, &slot, choice)?;
            }
            roster.groups.push(group);
        }
        Ok(roster)
    }

    fn enter(&mut self, group: &mut Group, slot: &Slot, Choice { target, port, weight }: Choice<'a>) -> Result<()> {
        let endpoint = match target {
            Target::Pod(endpoint) => endpoint,
            Target::Node(server) => {
                ensure!(port != 0, "port {} has no nodePort: allocate one, or use ENI backends", slot.port.number);
                group.backends.push(Backend { server, port, weight });
                return Ok(());
            }
        };
        let server = match self.known.get(endpoint) {
            _ if slot.is_by_address => Server::Address(endpoint.address),
            Some(Location::Interface(id)) => Server::Interface(id.clone(), endpoint.address),
            Some(Location::OutsideTheVpc) => {
                self.outside.insert(endpoint.address);
                return Ok(());
            }
            None => {
                group.is_partial = true;
                self.invalid.insert(endpoint.address);
                self.judge(endpoint.pod.as_deref(), Verdict::Invalid);
                return Ok(());
            }
        };
        self.judge(endpoint.pod.as_deref(), Verdict::Registered);
        group.backends.push(Backend { server, port, weight });
        Ok(())
    }

    /// The worse verdict stands.
    fn judge(&mut self, pod: Option<&'a str>, verdict: Verdict) {
        if let Some(pod) = pod {
            self.verdicts.entry(pod).and_modify(|held| *held = verdict.max(*held)).or_insert(verdict);
        }
    }
}
