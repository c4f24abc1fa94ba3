//! Makes a CLB, once, however often the reply is lost.

use std::{cell::RefCell, collections::HashMap};

use anyhow::{Context as _, Result};
use serde_json::Value;

use super::{
    find::Finder,
    live::{self, Balancer, Values},
    wanted::DEFAULT_SPEC,
};
use crate::{
    cloud::alibaba::{
        api::{self, Api, Product},
        balancer::{
            Finding, Job,
            annotations::{MODIFICATION_PROTECTION, NETWORK_TYPE, Place, VSWITCH_ID},
            tags,
        },
    },
    plan::{Change, Report, UNKNOWN},
    runtime::digest::fingerprint,
};

pub struct Creator {
    api: Api,
    /// By default name, until the Service has had a good pass. A token that followed from the Service would bring
    /// back the id of a deleted load balancer when its type goes away from `LoadBalancer` and back.
    tokens: RefCell<HashMap<String, String>>,
}

impl Creator {
    pub fn new(api: Api) -> Self {
        Self { api, tokens: RefCell::default() }
    }

    pub fn forget(&self, job: &Job<'_>) {
        self.tokens.borrow_mut().remove(&job.default_name);
    }

    /// The load balancer, and whether it is certain to have nothing on it. `None` in a dry run, but a plan goes on
    /// with a made-up one.
    pub async fn create(&self, job: &Job<'_>, finder: &Finder) -> Result<Option<(Balancer, bool)>> {
        let mut values = initial_values(job)?;
        let change = values
            .iter()
            .fold(Change::create("CLB", &job.default_name), |change, (name, value)| change.adding(*name, value));
        if !job.admits(change, Finding::new("CreateSLB", "")) {
            values.insert("Address", UNKNOWN.into());
            let supposed = Balancer { id: UNKNOWN.into(), attributes: values, ..Balancer::default() };
            return Ok(Report::current().map(|_| (supposed, true)));
        }
        let earlier = self.tokens.borrow().get(&job.default_name).cloned();
        let token = earlier.clone().unwrap_or_else(|| uuid::Uuid::new_v4().simple().to_string());
        self.tokens.borrow_mut().insert(job.default_name.clone(), token.clone());
        values.insert("ClientToken", token);

        let mut outcome = self.send(job, &values).await;
        if outcome.as_ref().is_err_and(|error| error.is(&["VSwitchAvailableIpNotExist"]))
            && job.annotations.text(&VSWITCH_ID).is_none()
            && let Some(other) = self.vswitch_with_room(job, values.get("VSwitchId")).await?
        {
            values.insert("VSwitchId", other.into());
            outcome = self.send(job, &values).await;
        }
        let made = outcome?;
        if earlier.is_none() {
            return Ok(Some((made, true)));
        }
        // The reply may be that of an earlier try, whose load balancer the listing does not show yet, or no longer.
        let found = finder.by_id(&made.id).await?;
        if found.is_none() {
            self.forget(job);
        }
        Ok(Some((found.with_context(|| format!("load balancer {} was made and is gone again", made.id))?, false)))
    }

    async fn send(&self, job: &Job<'_>, values: &Values) -> Result<Balancer, api::Error> {
        let (additional, _) = tags::diff(&job.additional_tags(), &tags::Tags::new());
        let call = Product::Slb.call("CreateLoadBalancer").and(values.clone().into_iter().collect());
        self.api.call(&call.tags(job.own_tags().into_iter().chain(additional))).await
    }

    async fn vswitch_with_room<'a>(&self, job: &Job<'a>, full: Option<&String>) -> Result<Option<&'a str>> {
        for id in job.account.vswitches.iter().filter(|id| Some(*id) != full) {
            let call = Product::Vpc.call("DescribeVSwitches").set("VSwitchId", id);
            let reply: Value = self.api.call(&call).await?;
            if reply["VSwitches"]["VSwitch"][0]["AvailableIpAddressCount"].as_u64().is_some_and(|free| free > 0) {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }
}

fn initial_values(job: &Job<'_>) -> Result<Values> {
    let (annotations, account) = (job.annotations, job.account);
    let mut values = live::values(annotations.initial_parameters(Place::Clb)?);
    let is = |values: &Values, name, value: &str| values.get(name).is_some_and(|held| held == value);
    let mut defaults = vec![("LoadBalancerName", job.default_name.as_str())];
    defaults.extend(account.resource_group.as_deref().map(|group| ("ResourceGroupId", group)));
    if is(&values, "InstanceChargeType", "PayBySpec") {
        defaults.push(("LoadBalancerSpec", DEFAULT_SPEC));
    }
    if annotations.text(&MODIFICATION_PROTECTION).is_none() {
        defaults.push(("ModificationProtectionReason", "managed.by.ack"));
    }
    if is(&values, "AddressType", "intranet") {
        // Spread over the vSwitches, and yet the same on every try.
        let pick = usize::from(fingerprint(&job.default_name).to_le_bytes()[0]);
        defaults.push(("VpcId", &account.vpc));
        defaults.extend(account.vswitches.iter().cycle().nth(pick).map(|id| ("VSwitchId", id.as_str())));
    }
    for (name, value) in defaults {
        values.entry(name).or_insert_with(|| value.into());
    }
    if annotations.is(&NETWORK_TYPE, "classic") {
        values.remove("VSwitchId");
    } else if is(&values, "AddressType", "intranet") && !values.contains_key("VSwitchId") {
        return Err(
            annotations.refuse(&VSWITCH_ID, "the cloud config's vswitchid has no entry like zone:vswitch either")
        );
    }
    Ok(values)
}
