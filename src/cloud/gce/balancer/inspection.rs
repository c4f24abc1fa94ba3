//! What the controllers would find of the cluster ID.

use anyhow::Result;

use super::{Flags, claim::Claims, cluster_id::ClusterId};
use crate::{
    cloud::{
        gce::api::Config,
        service::{SERVICES, Service},
    },
    plan::Mode,
    runtime::{client::Client, watch::Watch},
};

pub enum IdState {
    Known(String),
    ToBeMade,
    /// This Service's load balancer shows that there was one.
    Lost {
        service: String,
    },
}

pub async fn inspect_id(
    client: &Client,
    flags: &Flags,
    config: &Config,
    [classless, classed]: [bool; 2],
) -> Result<IdState> {
    if let Some(id) = ClusterId::new(client.clone(), Mode::DryRun).read().await? {
        return Ok(IdState::Known(id));
    }
    let claims = Claims {
        classless,
        classed,
        leaves_new_external: flags.enable_rbs_default_l4_netlb,
        leaves_new_internal: config.has_alpha_feature("ILBSubsets"),
    };
    let mut witness = None;
    let mut look = |json: &[u8]| {
        let service = serde_json::from_slice::<Service>(json).ok().filter(|service| claims.shows_balancer(service));
        witness = witness.take().or(service.map(|service| service.key()));
    };
    if !flags.allow_untagged_cloud {
        Watch::new(client, SERVICES.collection("")).list_once(&mut look).await?;
    }
    Ok(witness.map_or(IdState::ToBeMade, |service| IdState::Lost { service }))
}
