//! The command with which a Shared VPC's administrator makes a firewall change that we may not.

use serde::Deserialize as _;

use super::{
    plan::{Step, Write},
    resources::{Firewall, Traffic},
};

pub fn command(Step { link, write, .. }: &Step) -> String {
    let (verb, firewall) = match write {
        Write::Insert(body) => ("create", Firewall::deserialize(body).ok()),
        Write::Patch(body) => ("update", Firewall::deserialize(body).ok()),
        _ => ("delete", None),
    };
    let options: String = firewall.iter().flat_map(options).flat_map(|option| [" ".to_owned(), option]).collect();
    format!("gcloud compute firewall-rules {verb} {}{options} --project {}", link.name(), link.project_id())
}

fn options(firewall: &Firewall) -> Vec<String> {
    let traffic = |entries: &[Traffic]| {
        let specs = entries.iter().flat_map(|Traffic { protocol, ports }| match &ports[..] {
            [] => vec![protocol.clone()],
            ports => ports.iter().map(|port| format!("{protocol}:{port}")).collect(),
        });
        specs.collect::<Vec<_>>()
    };
    let (allowed, denied) = (traffic(&firewall.allowed), traffic(&firewall.denied));
    let description = Some(&firewall.description).filter(|text| !text.is_empty());
    let options = [
        ("network", firewall.network.iter().map(|network| network.name().to_owned()).collect()),
        ("description", description.iter().map(|text| format!("{text:?}")).collect()),
        ("allow", allowed),
        // `update` takes no action: a rule cannot change from allowing to denying.
        ("action", firewall.network.iter().filter(|_| !denied.is_empty()).map(|_| "deny".to_owned()).collect()),
        ("rules", denied),
        ("source-ranges", firewall.source_ranges.iter().cloned().collect()),
        ("destination-ranges", firewall.destination_ranges.iter().cloned().collect()),
        ("target-tags", firewall.target_tags.iter().cloned().collect()),
        ("priority", firewall.priority.iter().map(ToString::to_string).collect::<Vec<_>>()),
    ];
    let given = options.into_iter().filter(|(_, values)| !values.is_empty());
    given.map(|(name, values)| format!("--{name} {}", values.join(","))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cloud::gce::api::Link;

    #[test]
    fn the_command_can_be_pasted() {
        let link = Link::project("host").global("firewalls").named("fw");
        let firewall = json!({
            "network": "projects/host/global/networks/net",
            "description": r#"{"a":"b"}"#,
            "allowed": [{ "IPProtocol": "tcp", "ports": ["443", "80-81"] }],
            "sourceRanges": ["10.0.0.0/8", "192.0.2.0/24"],
            "targetTags": ["node"],
        });
        assert_eq!(
            command(&Step::insert(link.clone(), &firewall)),
            "gcloud compute firewall-rules create fw --network net --description \"{\\\"a\\\":\\\"b\\\"}\" --allow \
             tcp:443,tcp:80-81 --source-ranges 10.0.0.0/8,192.0.2.0/24 --target-tags node --project host"
        );
        assert_eq!(command(&Step::delete(link)), "gcloud compute firewall-rules delete fw --project host");
    }
}
