//! Security groups and their inbound rules.

use std::collections::BTreeMap;

use ipnet::{Ipv4Net, Ipv6Net};
use serde_json::{Value, json};

use super::attributes::Rule::{AnyCase, Number, OneOf, Text};
use super::attributes::{Attributes, Table, merged, sorted};
use super::tags::Tags;
use super::{Account, VPC, ecs, unknown_action};
use crate::alibaba::params::{Outcome, Params, among, not_found, require};
use crate::object::text;

const GROUP: Table = &[
    ("SecurityGroupName", Text("", 128)),
    ("Description", Text("", 256)),
    ("SecurityGroupType", OneOf(&["normal", "enterprise"])),
    ("VpcId", OneOf(&["", VPC])),
    ("ResourceGroupId", Text("rg-default", 64)),
];

const RULE: Table = &[
    ("Policy", AnyCase(&["Accept", "Drop"])),
    ("Priority", Number(1, 1, 100)),
    ("IpProtocol", AnyCase(&["ALL", "TCP", "UDP", "ICMP", "GRE"])),
    ("PortRange", Text("", 11)),
    ("SourceCidrIp", Text("", 18)),
    ("Ipv6SourceCidrIp", Text("", 43)),
    ("Description", Text("", 512)),
];

pub struct SecurityGroup {
    attributes: Attributes,
    tags: Tags,
    rules: BTreeMap<String, Attributes>,
}

impl SecurityGroup {
    pub fn name(&self) -> &str {
        self.attributes.text("SecurityGroupName")
    }

    pub fn summary(&self) -> Value {
        let line = |rule: &Attributes| format!("{} {}", identity(rule), rule.text("Description")).trim_end().to_owned();
        let mut attributes = self.attributes.clone();
        attributes.set("SecurityGroupName", ""); // it is the entry's key
        merged(attributes.changed(), json!({"tags": self.tags.0, "rules": sorted(self.rules.values().map(line))}))
    }

    fn describe(&self, id: &str) -> Value {
        merged(self.attributes.all(), json!({"SecurityGroupId": id, "Tags": {"Tag": self.tags.describe("Tag")}}))
    }
}

/// Two rules that differ only in their description are the same rule.
fn identity(rule: &Attributes) -> String {
    let [policy, protocol, ports, v4, v6] =
        ["Policy", "IpProtocol", "PortRange", "SourceCidrIp", "Ipv6SourceCidrIp"].map(|name| rule.text(name));
    format!("{policy} {} {protocol} {ports} {v4}{v6}", rule.get("Priority"))
}

fn checked(rule: Attributes) -> Outcome<Attributes> {
    let is_valid = match (rule.text("SourceCidrIp"), rule.text("Ipv6SourceCidrIp")) {
        (v4, "") => v4.parse::<Ipv4Net>().is_ok(),
        ("", v6) => v6.parse::<Ipv6Net>().is_ok(),
        _ => false,
    };
    require(is_valid, "InvalidSourceCidrIp.Malformed", "Give either SourceCidrIp or Ipv6SourceCidrIp, as a range.")?;
    let has_ports = matches!(rule.text("IpProtocol"), "TCP" | "UDP");
    require(has_ports != (rule.text("PortRange") == "-1/-1"), "InvalidPortRange.Malformed", "The PortRange is wrong.")?;
    Ok(rule)
}

fn given_rules(params: &Params) -> Outcome<Vec<Attributes>> {
    params.objects("Permissions", 100)?.iter().map(|rule| checked(Attributes::new(&[RULE], rule)?)).collect()
}

impl Account {
    pub(super) fn security_group_action(&mut self, action: &str, params: &Params) -> Outcome {
        match action {
            "CreateSecurityGroup" => {
                let (attributes, tags) = (Attributes::new(&[GROUP], params)?, Tags::given(params)?);
                let id = self.new_id("sg");
                self.security_groups.insert(id.clone(), SecurityGroup { attributes, tags, rules: BTreeMap::new() });
                return Ok(json!({"SecurityGroupId": id}));
            }
            "DescribeSecurityGroups" => return self.describe_security_groups(params),
            "DescribeSecurityGroupAttribute" => {
                let group = self.security_group(params)?;
                let rules = group.rules.iter().map(|(id, rule)| {
                    let priority = rule.get("Priority").to_string();
                    merged(rule.all(), json!({"SecurityGroupRuleId": id, "Direction": "ingress", "Priority": priority}))
                });
                let id = params.text("SecurityGroupId");
                let more = json!({"SecurityGroupId": id, "Permissions": {"Permission": rules.collect::<Value>()}});
                return Ok(merged(group.attributes.all(), more));
            }
            "ModifySecurityGroupAttribute" => {
                let group = self.security_group(params)?;
                group.attributes = group.attributes.with_only(&["SecurityGroupName", "Description"], params)?;
            }
            "DeleteSecurityGroup" => {
                self.security_group(params)?;
                let id = params.text("SecurityGroupId");
                let is_used = self.nlb.balancers.values().any(|nlb| nlb.security_groups.contains(&id));
                require(!is_used, "DependencyViolation", "There is still an interface in the security group.")?;
                self.security_groups.remove(&id);
            }
            "AuthorizeSecurityGroup" => self.authorize(params)?,
            "RevokeSecurityGroup" => {
                let (ids, rules) = (params.list("SecurityGroupRuleId", 100)?, given_rules(params)?);
                require(ids.is_empty() != rules.is_empty(), "MissingParameter", "Give either rules or their ids.")?;
                let rules: Vec<_> = rules.iter().map(identity).collect();
                let group = self.security_group(params)?;
                group.rules.retain(|id, rule| !ids.contains(&id.as_str()) && !rules.contains(&identity(rule)));
            }
            "ModifySecurityGroupRule" => {
                let rule = self.security_group(params)?.rules.get_mut(params.required("SecurityGroupRuleId")?);
                let rule = rule.ok_or_else(|| not_found("InvalidSecurityGroupRuleId.NotFound", "rule"))?;
                *rule = checked(rule.with(params)?)?;
            }
            _ => return Err(unknown_action()),
        }
        Ok(json!({}))
    }

    fn security_group(&mut self, params: &Params) -> Outcome<&mut SecurityGroup> {
        let group = self.security_groups.get_mut(params.required("SecurityGroupId")?);
        group.ok_or_else(|| not_found("InvalidSecurityGroupId.NotFound", "SecurityGroupId"))
    }

    fn describe_security_groups(&self, params: &Params) -> Outcome {
        let (ids, tags) = (params.json_list("SecurityGroupIds", 100)?, Tags::given(params)?);
        let ids: Vec<_> = ids.iter().map(text).collect();
        let found = self.security_groups.iter().filter(|(id, group)| {
            let is_named = among(&ids, id) && params.admits("SecurityGroupId", id);
            let admits = |filter| params.admits(filter, group.attributes.text(filter));
            is_named && group.tags.has_all(&tags) && ["SecurityGroupName", "VpcId"].into_iter().all(admits)
        });
        let page = ecs::page(params, found.map(|entry| (entry.0, entry)))?;
        Ok(page.reply(&["SecurityGroups", "SecurityGroup"], |(id, group)| group.describe(id)))
    }

    /// A rule that is there already is left as it is.
    fn authorize(&mut self, params: &Params) -> Outcome<()> {
        params.required_objects("Permissions", 100)?;
        let mut rules = self.security_group(params)?.rules.clone();
        for rule in given_rules(params)? {
            if !rules.values().any(|own| identity(own) == identity(&rule)) {
                rules.insert(self.new_id("sgr"), rule);
            }
        }
        let fits = rules.len() <= self.quotas.rules_per_security_group;
        require(fits, "AuthorizationLimitExceed", "The limit of rules in the security group is reached.")?;
        self.security_group(params)?.rules = rules;
        Ok(())
    }
}
