//! Whether a cluster serves the custom resources that a role reads.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;

use super::{Cluster, Finding, Outcome, listed};
use crate::runtime::{
    client::{Client, Path, Resource},
    object::items,
};

/// Discovery decides, since everyone may read it and it lists only what is established and served.
pub async fn served(Cluster { client, .. }: &Cluster, resources: &[Resource], fix: &str) -> Outcome {
    let mut faults = Vec::new();
    for resource in resources {
        let discovery = client.find(&Path::api(&resource.group, &resource.version)).await?;
        let discovery: Value = discovery.map(|reply| reply.parse()).transpose()?.unwrap_or_default();
        if items(&discovery["resources"]).all(|listed| listed["name"] != *resource.plural) {
            faults.push(fault(client, resource).await);
        }
    }
    if !faults.is_empty() {
        return Err(Finding::failed(faults.join("; "), fix));
    }
    let names = resources.iter().map(|resource| format!("{} {}", resource.plural, resource.version));
    Ok(Finding::ok(if resources.is_empty() {
        "none is needed".into()
    } else {
        format!("served: {}", listed(names, ", "))
    }))
}

async fn fault(client: &Client, Resource { group, version, plural }: &Resource) -> String {
    let name = format!("{plural}.{group}");
    let found = client.find(&Resource::of::<CustomResourceDefinition>().object("", &name)).await;
    let definition: Value = match found {
        Ok(Some(reply)) => reply.parse().unwrap_or_default(),
        Ok(None) => return format!("{name} is not installed"),
        Err(_) => return format!("{name} is not served in version {version}"),
    };
    if !items(&definition["spec"]["versions"]).any(|it| it["name"] == **version && it["served"] == true) {
        return format!("{name} does not serve version {version}");
    }
    let unmet = items(&definition["status"]["conditions"]).filter(|condition| condition["status"] == "False");
    let reasons = listed(unmet.filter_map(|condition| condition["message"].as_str()), ", ");
    format!("{name} is not established: {}", if reasons.is_empty() { "it may be new" } else { &reasons })
}
