//! The load balancer itself: its zones, protections, security groups and bandwidth package.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{CONFIGURING, DELETING, PAGING, Resources, find};
use crate::alibaba::account::attributes::Rule::{AnyCase, OneOf, Switch, Text};
use crate::alibaba::account::attributes::{Attributes, Table, by_name, merged, sorted, without_empty};
use crate::alibaba::account::tags::Tags;
use crate::alibaba::account::{Account, REGION, VPC, unknown_action};
use crate::alibaba::params::{Outcome, Params, among, not_found, require};

const BALANCER: Table = &[
    ("LoadBalancerName", Text("", 128)),
    ("AddressType", AnyCase(&["Intranet", "Internet"])),
    ("AddressIpVersion", AnyCase(&["ipv4", "DualStack"])),
    ("Ipv6AddressType", OneOf(&["Intranet", "Internet"])),
    ("VpcId", OneOf(&["", VPC])),
    ("ResourceGroupId", Text("rg-default", 64)),
    ("CrossZoneEnabled", Switch(true)),
    ("BandwidthPackageId", Text("", 64)),
];
const DELETION: Table = &[("Enabled", Switch(false)), ("Reason", Text("", 128))];
const MODIFICATION: Table = &[("Status", OneOf(&["NonProtection", "ConsoleProtection"])), ("Reason", Text("", 128))];

#[derive(Clone)]
pub struct Nlb {
    id: String,
    attributes: Attributes,
    deletion: Attributes,
    modification: Attributes,
    zones: Vec<Params>,
    pub security_groups: BTreeSet<String>,
    pub tags: Tags,
}

impl Nlb {
    pub fn name(&self) -> &str {
        self.attributes.text("LoadBalancerName")
    }

    fn protect(&mut self, params: &Params) -> Outcome<()> {
        let under = |prefix: &str| {
            let own = |(name, value): (&String, &String)| Some((name.strip_prefix(prefix)?.to_owned(), value.clone()));
            Params(params.0.iter().filter_map(own).collect())
        };
        (self.deletion, self.modification) = (
            self.deletion.with(&under("DeletionProtection"))?,
            self.modification.with(&under("ModificationProtection"))?,
        );
        if self.modification.text("Status") == "NonProtection" {
            self.modification.set("Reason", "");
        }
        Ok(())
    }

    fn set_ipv6_address_type(&mut self, address_type: &str) -> Outcome<()> {
        let has_ipv6 = self.attributes.text("AddressIpVersion") == "DualStack";
        require(has_ipv6, "OperationDenied.OnlyDualStack", "The load balancer has no IPv6 address.")?;
        self.attributes.set("Ipv6AddressType", address_type);
        Ok(())
    }
}

impl Resources {
    pub fn summary(&self, nlb: &Nlb) -> Value {
        let zone = |zone: &Params| {
            let parts = ["ZoneId", "VSwitchId", "PrivateIPv4Address", "AllocationId"].map(|name| zone.text(name));
            parts.join(":").trim_end_matches(':').to_owned()
        };
        let listeners = self.listeners.values().filter(|listener| listener.balancer == nlb.id);
        let listeners = by_name(listeners.map(|listener| (listener.key(), listener.summary(self))));
        let optional = without_empty(json!({
            "SecurityGroupIds": nlb.security_groups,
            "DeletionProtectionConfig": nlb.deletion.changed(),
            "ModificationProtectionConfig": nlb.modification.changed(),
        }));
        let more = json!({"tags": nlb.tags.0, "zones": sorted(nlb.zones.iter().map(zone)), "listeners": listeners});
        merged(merged(nlb.attributes.changed(), optional), more)
    }

    fn describe(&self, nlb: &Nlb, tag_prefix: &str) -> Value {
        let zones = nlb.zones.iter().map(|zone| {
            let address = ["PrivateIPv4Address", "AllocationId"].into_iter().map(|name| (name, zone.text(name)));
            let address = without_empty(address.collect());
            json!({"ZoneId": zone.text("ZoneId"), "VSwitchId": zone.text("VSwitchId"), "LoadBalancerAddresses": [address]})
        });
        let more = json!({
            "LoadBalancerId": nlb.id, "DNSName": format!("{}.{REGION}.nlb.example", nlb.id),
            "LoadBalancerStatus": self.status_of(&nlb.id, "Active"),
            "SecurityGroupIds": nlb.security_groups, "ZoneMappings": zones.collect::<Value>(),
            "DeletionProtectionConfig": without_empty(nlb.deletion.all()),
            "ModificationProtectionConfig": without_empty(nlb.modification.all()),
            "Tags": nlb.tags.describe(tag_prefix),
        });
        merged(nlb.attributes.all(), more)
    }
}

impl Account {
    pub(super) fn nlb_balancer_action(&mut self, action: &str, params: &Params) -> Outcome {
        match action {
            "CreateLoadBalancer" => return self.create_nlb(params),
            "ListLoadBalancers" => return self.list_nlbs(params),
            _ if !action.contains("LoadBalancer") => return Err(unknown_action()),
            _ => {}
        }
        let id = params.required("LoadBalancerId")?;
        let mut nlb = find(&mut self.nlb.balancers, "loadBalancer", id)?.clone();
        if action == "GetLoadBalancerAttribute" {
            return Ok(self.nlb.describe(&nlb, "Tag"));
        }
        self.nlb.ensure_usable("loadBalancer", id)?;
        let reply = match action {
            "UpdateLoadBalancerProtection" => nlb.protect(params).map(|()| json!({}))?,
            "DeleteLoadBalancer" => {
                self.nlb.ensure_idle(id)?;
                let is_protected = *nlb.deletion.get("Enabled") == true;
                require(!is_protected, "OperationDenied.DeletionProtectionEnabled", "Deletion protection is on.")?;
                self.start_job(id, DELETING)
            }
            _ => {
                self.nlb.ensure_idle(id)?;
                self.configure_nlb(&mut nlb, action, params)?;
                let reply = self.start_job(id, CONFIGURING);
                // These two are asynchronous too, but name no job.
                if action.ends_with("Ipv6Internet") { json!({}) } else { reply }
            }
        };
        self.nlb.balancers.insert(id.to_owned(), nlb);
        Ok(reply)
    }

    fn configure_nlb(&self, nlb: &mut Nlb, action: &str, params: &Params) -> Outcome<()> {
        match action {
            "UpdateLoadBalancerAttribute" => {
                nlb.attributes = nlb.attributes.with_only(&["LoadBalancerName", "CrossZoneEnabled"], params)?;
            }
            "UpdateLoadBalancerAddressTypeConfig" => {
                params.required("AddressType")?;
                nlb.attributes = nlb.attributes.with_only(&["AddressType"], params)?;
            }
            "UpdateLoadBalancerZones" => nlb.zones = self.given_zones(params)?,
            "EnableLoadBalancerIpv6Internet" => nlb.set_ipv6_address_type("Internet")?,
            "DisableLoadBalancerIpv6Internet" => nlb.set_ipv6_address_type("Intranet")?,
            "LoadBalancerJoinSecurityGroup" => {
                for group in params.required_list("SecurityGroupIds", 20)? {
                    if !self.security_groups.contains_key(group) {
                        return Err(not_found("ResourceNotFound.securityGroup", "security group"));
                    }
                    // The Go program joins a new NLB to its groups twice, so that cannot be an error.
                    nlb.security_groups.insert(group.to_owned());
                }
                let fits = nlb.security_groups.len() <= self.quotas.security_groups_per_nlb;
                require(fits, "QuotaInsufficient", "The load balancer is in too many security groups.")?;
            }
            "LoadBalancerLeaveSecurityGroup" => {
                for group in params.required_list("SecurityGroupIds", 20)? {
                    let was_in = nlb.security_groups.remove(group);
                    require(was_in, "ResourceNotAssociated.securityGroup", "It is not in that security group.")?;
                }
            }
            "AttachCommonBandwidthPackageToLoadBalancer" => {
                let is_free = nlb.attributes.text("BandwidthPackageId").is_empty();
                require(is_free, "OperationDenied.BandwidthPackageAttached", "Another package is attached.")?;
                nlb.attributes.set("BandwidthPackageId", params.required("BandwidthPackageId")?);
            }
            "DetachCommonBandwidthPackageFromLoadBalancer" => {
                let is_attached = nlb.attributes.text("BandwidthPackageId") == params.required("BandwidthPackageId")?;
                require(is_attached, "OperationDenied.BandwidthPackageNotAttached", "That package is not attached.")?;
                nlb.attributes.set("BandwidthPackageId", "");
            }
            _ => return Err(unknown_action()),
        }
        Ok(())
    }

    fn given_zones(&self, params: &Params) -> Outcome<Vec<Params>> {
        let zones = params.objects("ZoneMappings", 10)?;
        for zone in &zones {
            let vswitch = self.vswitches.get(zone.required("VSwitchId")?);
            let vswitch = vswitch.ok_or_else(|| not_found("ResourceNotFound.vSwitch", "VSwitchId"))?;
            require(vswitch.zone == zone.required("ZoneId")?, "Mismatch.ZoneIdAndVSwitch", "It is in another zone.")?;
        }
        let distinct: BTreeSet<_> = zones.iter().map(|zone| zone.get("ZoneId")).collect();
        let is_enough = zones.len() >= 2 && distinct.len() == zones.len();
        require(is_enough, "IllegalParam.ZoneMappings", "Give two or more zones, each once.")?;
        Ok(zones)
    }

    fn create_nlb(&mut self, params: &Params) -> Outcome {
        params.required("AddressType")?;
        params.required("VpcId")?;
        let has_room = self.nlb.balancers.len() < self.quotas.load_balancers;
        require(has_room, "QuotaExceeded.LoadBalancersNum", "The account has too many load balancers.")?;
        let taken =
            ["LoadBalancerName", "AddressType", "AddressIpVersion", "VpcId", "ResourceGroupId", "BandwidthPackageId"];
        let nlb = Nlb {
            attributes: Attributes::new(&[BALANCER], &Params::default())?.with_only(&taken, params)?,
            deletion: Attributes::new(&[DELETION], &params.object("DeletionProtectionConfig"))?,
            modification: Attributes::new(&[MODIFICATION], &params.object("ModificationProtectionConfig"))?,
            zones: self.given_zones(params)?,
            security_groups: BTreeSet::new(),
            tags: Tags::given(params)?,
            id: self.new_id("nlb"),
        };
        let id = nlb.id.clone();
        self.occupy(&id, "Provisioning", self.timing.provisioning);
        self.nlb.balancers.insert(id.clone(), nlb);
        Ok(json!({"LoadbalancerId": id}))
    }

    fn list_nlbs(&self, params: &Params) -> Outcome {
        let (ids, names) = (params.list("LoadBalancerIds", 20)?, params.list("LoadBalancerNames", 20)?);
        let (vpcs, tags) = (params.list("VpcIds", 10)?, Tags::given(params)?);
        let found = self.nlb.balancers.values().filter(|nlb| {
            among(&ids, &nlb.id) && among(&names, nlb.name()) && among(&vpcs, VPC) && nlb.tags.has_any(&tags)
        });
        let page = PAGING.by_token(params, found.map(|nlb| (nlb.id.clone(), nlb)))?;
        Ok(page.reply(&["LoadBalancers"], |nlb| self.nlb.describe(nlb, "")))
    }
}
