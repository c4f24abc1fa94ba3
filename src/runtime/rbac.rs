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

/// The body of a binding that gives service accounts a `Role` or `ClusterRole`.
pub fn binding(role_kind: &str, role: &str, accounts: &[(&str, &str)]) -> Value {
    let subject = |(namespace, name): &_| json!({ "kind": "ServiceAccount", "namespace": namespace, "name": name });
    json!({
        "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": role_kind, "name": role },
        "subjects": accounts.iter().map(subject).collect::<Value>(),
    })
}

pub fn account(name: &str, namespace: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": { "name": name, "namespace": namespace } })
}

/// A `Role` `within` a namespace, or else a `ClusterRole`, and its binding to accounts given by namespace and name.
pub fn grant(role: &str, within: Option<&str>, rules: &[Rule], accounts: &[(&str, &str)]) -> [Value; 2] {
    let (kind, metadata) = match within {
        Some(namespace) => ("Role", json!({ "name": role, "namespace": namespace })),
        None => ("ClusterRole", json!({ "name": role })),
    };
    let bodies = [(kind.into(), json!({ "rules": rules })), (format!("{kind}Binding"), binding(kind, role, accounts))];
    bodies.map(|(kind, mut object): (String, _)| {
        object["apiVersion"] = json!("rbac.authorization.k8s.io/v1");
        object["kind"] = json!(kind);
        object["metadata"] = metadata.clone();
        object
    })
}

/// A service account, a `ClusterRole` and their binding, all called `name`.
pub fn cluster_access(name: &str, namespace: &str, rules: &[Rule]) -> Vec<Value> {
    [account(name, namespace)].into_iter().chain(grant(name, None, rules, &[(namespace, name)])).collect()
}
