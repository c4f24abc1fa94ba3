//! Asks the API server whether a user has the rights that a role needs.
//!
//! The rights come out of the generated RBAC, so a new rule is checked without a word here. A role then drops those
//! that its flags make needless, and marks those that it can do without.

use std::collections::BTreeMap;

use futures::{StreamExt as _, TryStreamExt as _, stream};
use k8s_openapi::api::{
    authorization::v1::{SelfSubjectAccessReview, SubjectAccessReview},
    rbac::v1::PolicyRule,
};
use serde::Deserialize as _;
use serde_json::{Value, json};

use super::{Cluster, Finding, Outcome, listed};
use crate::runtime::client::{Client, Error, Resource};

const REVIEWS_AT_ONCE: usize = 8;

/// An empty namespace or name stands for all.
#[derive(Clone, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct Right {
    pub group: String,
    /// With its subresource, as in `nodes/status`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub verb: String,
    /// What is lost without it, if the role does its work all the same.
    pub only_for: Option<&'static str>,
}

impl Right {
    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn only_for(self, purpose: &'static str) -> Self {
        Self { only_for: Some(purpose), ..self }
    }

    /// Whether it is one of the two that a watch needs.
    pub fn is_to_follow(&self) -> bool {
        matches!(&*self.verb, "list" | "watch")
    }

    fn target(&self) -> String {
        let part = |before, text: &str| if text.is_empty() { String::new() } else { format!("{before}{text}") };
        let Self { group, resource, namespace, name, .. } = self;
        let (plural, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        [plural.to_owned(), part(".", group), part("/", subresource), part(" ", name), part(" in ", namespace)].concat()
    }
}

/// Each right that the roles among `objects` grant, after the name of the one that does.
pub fn granted_by(objects: &[Value]) -> Vec<(&str, Right)> {
    let mut rights = Vec::new();
    for object in objects {
        let [role, namespace] = ["name", "namespace"].map(|key| object["metadata"][key].as_str().unwrap_or_default());
        for rule in Vec::<PolicyRule>::deserialize(&object["rules"]).unwrap_or_default() {
            let names = rule.resource_names.unwrap_or_else(|| vec![String::new()]);
            for group in rule.api_groups.iter().flatten() {
                for resource in rule.resources.iter().flatten() {
                    let on = Right { group: group.clone(), resource: resource.clone(), ..Right::default() };
                    let each =
                        |verb: &String, name| Right { verb: verb.clone(), ..on.clone().within(namespace).named(name) };
                    for verb in &rule.verbs {
                        rights.extend(names.iter().map(|name| (role, each(verb, name))));
                    }
                }
            }
        }
    }
    rights
}

/// For the user that the role is on `cluster`.
pub async fn held(cluster: &Cluster, rights: Vec<Right>, fix: &str) -> Outcome {
    held_by(&cluster.client, cluster.account.as_deref(), rights, fix).await
}

/// For a service account, given as its user name, or else for the caller.
pub async fn held_by(client: &Client, account: Option<&str>, mut rights: Vec<Right>, fix: &str) -> Outcome {
    rights.sort();
    rights.dedup();
    let reviews = stream::iter(&rights).map(|right| is_allowed(client, account, right)).buffered(REVIEWS_AT_ONCE);
    let verdicts: Vec<bool> = reviews.try_collect().await?;
    let missing = rights.iter().zip(verdicts).filter(|(_, is_allowed)| !is_allowed).map(|(right, _)| right);
    let (needed, useful): (Vec<_>, Vec<_>) = missing.partition(|right| right.only_for.is_none());
    let who = account.unwrap_or("this user");
    Ok(if !needed.is_empty() {
        Finding::failed(format!("{who} may not {}", describe(&[needed, useful].concat())), fix)
    } else if !useful.is_empty() {
        Finding::warning(format!("{who} may not {}", describe(&useful)), fix)
    } else {
        Finding::ok(format!("{who} has all {} rights", rights.len()))
    })
}

async fn is_allowed(client: &Client, account: Option<&str>, right: &Right) -> Result<bool, Error> {
    let Right { group, resource, namespace, name, verb, .. } = right;
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let mut spec = json!({ "resourceAttributes": {
        "verb": verb, "group": group, "resource": resource, "subresource": subresource,
        "namespace": namespace, "name": name,
    }});
    let reviews = if let Some(user) = account {
        // The server takes the groups on trust, and does not work them out from the user.
        let home = format!("system:serviceaccounts:{}", user.split(':').nth(2).unwrap_or_default());
        spec["groups"] = json!(["system:authenticated", "system:serviceaccounts", home]);
        spec["user"] = json!(user);
        Resource::of::<SubjectAccessReview>()
    } else {
        Resource::of::<SelfSubjectAccessReview>()
    };
    let review: Value = client.create(&reviews.collection(""), &json!({ "spec": spec })).await?.parse()?;
    Ok(review["status"]["allowed"] == true)
}

/// As in `list, watch nodes; create events (for Events)`.
fn describe(rights: &[&Right]) -> String {
    let mut verbs = BTreeMap::<_, Vec<&str>>::new();
    for right in rights {
        verbs.entry((right.only_for, right.target())).or_default().push(&right.verb);
    }
    let lines = verbs.into_iter().map(|((purpose, target), verbs)| {
        format!(
            "{} {target}{}",
            verbs.join(", "),
            purpose.map(|purpose| format!(" (for {purpose})")).unwrap_or_default()
        )
    });
    listed(lines, "; ")
}
