//! Permissions as a role states them. The operator's objects, the chart and the kustomize bases are made from these.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

/// Lists are words with spaces between. `core` is the API group whose name is empty.
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    verbs: &'static str,
    groups: &'static str,
    resources: &'static str,
    names: &'static [&'static str],
}

pub const fn allow(verbs: &'static str, groups: &'static str, resources: &'static str) -> Rule {
    Rule { verbs, groups, resources, names: &[] }
}

impl Rule {
    pub const fn named(self, names: &'static [&'static str]) -> Self {
        Self { names, ..self }
    }
}

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let words = |list: &'static str| list.split(' ').collect::<Vec<_>>();
        let groups: Vec<_> = self.groups.split(' ').map(|group| if group == "core" { "" } else { group }).collect();
        let mut rule = json!({ "apiGroups": groups, "resources": words(self.resources), "verbs": words(self.verbs) });
        if !self.names.is_empty() {
            rule["resourceNames"] = json!(self.names);
        }
        rule.serialize(serializer)
    }
}

/// The body of a binding that gives a service account a `Role` or `ClusterRole`.
pub fn binding(role_kind: &str, role: &str, namespace: &str, account: &str) -> Value {
    json!({
        "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": role_kind, "name": role },
        "subjects": [{ "kind": "ServiceAccount", "namespace": namespace, "name": account }],
    })
}
