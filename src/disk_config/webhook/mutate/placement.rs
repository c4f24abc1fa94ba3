//! Writes into a pod's spec what Discoblocks' own scheduler tested, for the cluster's scheduler to enforce.

use serde_json::{Value, json};

use crate::disk_config::{api::Requirement, cluster::list_at, driver::NodePlugin};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// Terms are alternatives, so each of them gets all the requirements.
pub fn require_nodes(spec: &mut Value, requirements: &[Requirement]) {
    if requirements.is_empty() {
        return;
    }
    let terms = list_at(&mut spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]);
    if terms.is_empty() {
        terms.push(json!({ "matchExpressions": requirements }));
    }
    // An empty term matches no node, and would match some if it were filled.
    let says_something =
        |term: &&mut Value| !(term["matchExpressions"][0].is_null() && term["matchFields"][0].is_null());
    for term in terms.iter_mut().filter(says_something) {
        requirements.iter().for_each(|requirement| add_once(&mut term["matchExpressions"], json!(requirement)));
    }
}

pub fn follow_plugin(spec: &mut Value, plugin: &NodePlugin, is_required: bool) {
    let term = json!({
        "namespaces": [plugin.namespace],
        "labelSelector": { "matchLabels": plugin.labels.iter().copied().collect::<Value>() },
        "topologyKey": "kubernetes.io/hostname",
    });
    let (list, entry) =
        if is_required { (REQUIRED, term) } else { (PREFERRED, json!({ "weight": 100, "podAffinityTerm": term })) };
    add_once(&mut spec["affinity"]["podAffinity"][list], entry);
}

fn add_once(list: &mut Value, entry: Value) {
    let list = list_at(list);
    if !list.contains(&entry) {
        list.push(entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_term_that_could_match_gets_the_requirements() {
        let ours = Requirement { key: "disk".into(), operator: "Exists".into(), values: Vec::new() };
        let (own, by_name) = (json!({ "key": "gpu", "operator": "Exists" }), json!([{ "key": "metadata.name" }]));
        let with = |terms| json!({ "affinity": { "nodeAffinity": { REQUIRED: { "nodeSelectorTerms": terms } } } });
        let mut spec = with(json!([{ "matchExpressions": [own] }, { "matchFields": by_name }, {}]));
        require_nodes(&mut spec, std::slice::from_ref(&ours));
        let expected =
            json!([{ "matchExpressions": [own, ours] }, { "matchFields": by_name, "matchExpressions": [ours] }, {}]);
        assert_eq!(spec, with(expected));
    }
}
