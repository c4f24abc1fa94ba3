//! Who leads.

use k8s_openapi::{
    api::{coordination::v1 as coordination, core::v1::Namespace},
    jiff::Timestamp,
};
use serde_json::json;

use super::{Basis, Cluster, Doctor, Finding, Outcome, clock, rights::Right};
use crate::runtime::{
    client::{Client, Resource},
    election::Election,
    object::Object,
};

pub struct Lease {
    pub namespace: String,
    pub name: String,
}

impl Lease {
    pub fn of(election: &Election) -> Option<Self> {
        election.place().map(|(namespace, name)| Self { namespace: namespace.into(), name: name.into() })
    }

    /// What an election needs of a right to Leases. A watch only shortens the wait for a leader's successor.
    pub fn narrow(&self, right: Right) -> Option<Right> {
        match &*right.verb {
            "create" => Some(right.within(&self.namespace)),
            "get" | "update" => Some(right.within(&self.namespace).named(&self.name)),
            _ => None,
        }
    }

    async fn lacks_its_namespace(&self, client: &Client) -> bool {
        let Self { namespace, name } = self;
        if namespace == "kube-system" {
            return false;
        }
        if let Ok(found) = client.find(&Resource::of::<Namespace>().object("", namespace)).await {
            return found.is_none();
        }
        // Few roles may read a Namespace, but each may try to make its Lease.
        let trial = Resource::of::<coordination::Lease>().collection(namespace).query("dryRun", "All");
        client.create(&trial, &json!({ "metadata": { "name": name } })).await.is_err_and(|error| error.is_not_found())
    }

    pub async fn holder(&self, Cluster { client, .. }: &Cluster) -> Outcome {
        let Self { namespace, name } = self;
        let Some(reply) = client.find(&Resource::of::<coordination::Lease>().object(namespace, name)).await? else {
            if self.lacks_its_namespace(client).await {
                let detail = format!("nobody can take {namespace}/{name}: there is no such namespace");
                return Err(Finding::failed(detail, "create the namespace, or name another in the role's flags"));
            }
            return Ok(Finding::ok(format!("nobody has taken {namespace}/{name} yet")));
        };
        let spec = reply.parse::<Object<coordination::LeaseSpec>>()?.spec;
        let Some(holder) = spec.holder_identity.filter(|holder| !holder.is_empty()) else {
            return Ok(Finding::ok(format!("{namespace}/{name} has been released")));
        };
        // The holder's clock is likelier to agree with the server's than with a laptop's.
        let now = clock::date_in(&client.headers().await?).unwrap_or_else(Timestamp::now);
        let renewed = spec.renew_time.or(spec.acquire_time).map(|time| now.duration_since(time.0).as_secs().max(0));
        let held = format!("{holder} holds {namespace}/{name}");
        let fix = "if a replica should be leading, read its log; the next one to start takes the lease over";
        Ok(match (renewed, i64::from(spec.lease_duration_seconds.unwrap_or(0))) {
            (Some(age), term) if age <= term => Finding::ok(format!("{held}, and renewed it {age}s ago")),
            (Some(age), term) => {
                Finding::warning(format!("{held}, but it is stale: renewed {age}s ago, for {term}s"), fix)
            }
            (None, _) => Finding::warning(format!("{held}, but it is stale: it was never renewed"), fix),
        })
    }
}

impl Doctor {
    pub async fn lease(&self, cluster: &Basis<Cluster>, lease: Option<&Lease>) {
        match lease {
            Some(lease) => self.check("lease", async { lease.holder(cluster.get()?).await }).await,
            None => self.note("lease", Ok(Finding::ok("leader election is off"))),
        }
    }
}
