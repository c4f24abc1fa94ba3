//! The security group behind `loadBalancerSourceRanges`.

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::{Swap, Write};
use crate::{
    cloud::alibaba::{
        api::{Params, Product::Ecs},
        nlb::{
            live::{Rule, SecurityGroup},
            wanted::{Firewall, Home},
        },
    },
    plan::Change,
};

const KIND: &str = "security group";
const RULES_IN_A_CALL: usize = 100;
const ALL_PORTS: &str = "-1/-1";

pub fn create(wanted: &Firewall, home: &Home) -> Write {
    let call = (Ecs.call("CreateSecurityGroup").set("SecurityGroupName", &wanted.name).set("VpcId", &home.vpc))
        .set("Description", &wanted.description)
        .set("SecurityGroupType", "enterprise")
        .maybe("ResourceGroupId", home.resource_group.as_ref())
        .tags(&home.tags);
    Write { call, change: Change::create(KIND, &wanted.name) }
}

pub fn rename(wanted: &Firewall, live: &SecurityGroup) -> Option<Write> {
    ((&wanted.name, &wanted.description) != (&live.name, &live.description)).then(|| Write {
        call: (Ecs.call("ModifySecurityGroupAttribute").set("SecurityGroupId", &live.id))
            .set("SecurityGroupName", &wanted.name)
            .set("Description", &wanted.description),
        change: Change::update(KIND, &live.id).adding("name", &wanted.name).adding("description", &wanted.description),
    })
}

pub fn delete(id: &str) -> Write {
    Write { call: Ecs.call("DeleteSecurityGroup").set("SecurityGroupId", id), change: Change::delete(KIND, id) }
}

/// A rule with another description can stand in for one of ours, but is never changed.
pub fn rules(wanted: &Firewall, live: &SecurityGroup) -> Swap {
    let held: Vec<_> = live.permissions.permission.iter().filter(|rule| rule.direction != "egress").collect();
    let needed = needed(wanted);
    let missing = needed.iter().filter(|rule| !held.iter().any(|held| is_same(held, rule)));
    let ours = held.iter().copied().filter(|rule| rule.description == wanted.description && rule.source().is_some());
    let stale = ours.filter(|held| !needed.iter().any(|rule| is_same(held, rule)));
    let writes = |action, rules: Vec<&Rule>, note: fn(Change, String) -> Change| {
        let line = |rule: &&Rule| format!("{} {}{}", rule.policy, rule.source_cidr_ip, rule.ipv6_source_cidr_ip);
        let write = |batch: &[&Rule]| Write {
            call: Ecs
                .call(action)
                .set("SecurityGroupId", &live.id)
                .objects("Permissions", batch.iter().copied().map(permission)),
            change: batch.iter().map(line).fold(Change::update(KIND, &live.id), note),
        };
        rules.chunks(RULES_IN_A_CALL).map(write).collect()
    };
    Swap {
        add: writes("AuthorizeSecurityGroup", missing.collect(), |change, rule| change.adding("rule", rule)),
        remove: writes("RevokeSecurityGroup", stale.collect(), |change, rule| change.removing("rule", rule)),
    }
}

fn needed(wanted: &Firewall) -> Vec<Rule> {
    let rule = |policy: &str, priority: u8, range: IpNet| {
        let text = |is_this_family: bool| if is_this_family { range.to_string() } else { String::new() };
        Rule {
            direction: "ingress".into(),
            policy: policy.into(),
            priority: priority.into(),
            ip_protocol: "All".into(),
            port_range: ALL_PORTS.into(),
            source_cidr_ip: text(range.addr().is_ipv4()),
            ipv6_source_cidr_ip: text(range.addr().is_ipv6()),
            description: wanted.description.clone(),
        }
    };
    let has_ipv6 = wanted.ranges.iter().any(|range| range.addr().is_ipv6());
    let everyone = [IpNet::from(Ipv4Net::default())].into_iter().chain(has_ipv6.then(|| Ipv6Net::default().into()));
    let accepted = wanted.ranges.iter().map(|range| rule("accept", 1, *range));
    accepted.chain(everyone.map(|range| rule("drop", 100, range))).collect()
}

fn is_same(a: &Rule, b: &Rule) -> bool {
    a.policy.eq_ignore_ascii_case(&b.policy)
        && a.ip_protocol.eq_ignore_ascii_case(&b.ip_protocol)
        && (a.priority(), &a.port_range, a.source()) == (b.priority(), &b.port_range, b.source())
}

fn permission(rule: &Rule) -> Params {
    let source = if rule.source_cidr_ip.is_empty() {
        Params::default().set("Ipv6SourceCidrIp", &rule.ipv6_source_cidr_ip)
    } else {
        Params::default().set("SourceCidrIp", &rule.source_cidr_ip)
    };
    (source.set("Policy", &rule.policy).set("Priority", rule.priority()).set("IpProtocol", &rule.ip_protocol))
        .set("PortRange", &rule.port_range)
        .set("Description", &rule.description)
}
