//! Asks a hub whether a credential has the rights that an agent needs.

use std::fmt;

use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    doctor,
    runtime::client::{Client, Error, Resource},
};

const CLUSTERS: &str = "cluster.open-cluster-management.io";
const WORKS: &str = "work.open-cluster-management.io";
const ADDONS: &str = "addon.open-cluster-management.io";
const CERTIFICATES: &str = "certificates.k8s.io";

#[derive(Clone, Copy, Default, Serialize)]
pub struct Right<'a> {
    verb: &'a str,
    group: &'a str,
    resource: &'a str,
    subresource: &'a str,
    namespace: &'a str,
    name: &'a str,
}

impl<'a> Right<'a> {
    fn on(group: &'a str, resource: &'a str) -> Self {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        Self { group, resource, subresource, ..Self::default() }
    }

    fn to(self, verbs: &'a str) -> impl Iterator<Item = Self> {
        verbs.split(' ').map(move |verb| Self { verb, ..self })
    }
}

impl fmt::Display for Right<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}{}{}",
            self.verb,
            self.resource,
            if self.subresource.is_empty() { "" } else { "/" },
            self.subresource
        )
    }
}

impl From<Right<'_>> for doctor::rights::Right {
    fn from(Right { verb, group, resource, subresource, namespace, name }: Right<'_>) -> Self {
        let resource = format!("{resource}/{subresource}").trim_end_matches('/').into();
        Self { verb: verb.into(), group: group.into(), resource, ..Self::default() }.within(namespace).named(name)
    }
}

/// What a bootstrap credential needs.
pub fn to_join() -> Vec<Right<'static>> {
    let requests = Right::on(CERTIFICATES, "certificatesigningrequests").to("create get list watch");
    Right::on(CLUSTERS, "managedclusters").to("create get").chain(requests).collect()
}

/// What the credential of a cluster that has joined needs.
pub fn to_serve(cluster: &str) -> Vec<Right<'_>> {
    let inside = |group, resource| Right { namespace: cluster, ..Right::on(group, resource) };
    let own = |resource| Right { name: cluster, ..Right::on(CLUSTERS, resource) };
    [
        (Right::on(CERTIFICATES, "certificatesigningrequests"), "get list watch"),
        (own("managedclusters"), "get list update watch"),
        (own("managedclusters/status"), "patch update"),
        (Right::on("register.open-cluster-management.io", "managedclusters/clientcertificates"), "renew"),
        (Right { name: "managed-cluster-lease", ..inside("coordination.k8s.io", "leases") }, "get update"),
        (inside("", "events"), "create patch update"),
        (inside("events.k8s.io", "events"), "create patch update"),
        (inside(WORKS, "manifestworks"), "get list watch update"),
        (inside(WORKS, "manifestworks/status"), "patch update"),
    ]
    .into_iter()
    .flat_map(|(right, verbs)| right.to(verbs))
    .collect()
}

/// What the agent uses besides. The operator's conditions leave these out, as the Go operator's do.
pub fn also_used(cluster: &str) -> impl Iterator<Item = Right<'_>> {
    let inside = |group, resource| Right { namespace: cluster, ..Right::on(group, resource) };
    [
        (Right::on(CERTIFICATES, "certificatesigningrequests"), "create"),
        (inside(WORKS, "manifestworks"), "patch"),
        (inside(ADDONS, "managedclusteraddons"), "list watch"),
        (inside(ADDONS, "managedclusteraddons/status"), "patch"),
    ]
    .into_iter()
    .flat_map(|(right, verbs)| right.to(verbs))
}

pub async fn first_missing<'a>(hub: &Client, rights: Vec<Right<'a>>) -> Result<Option<Right<'a>>, Error> {
    let reviews = Resource::of::<SelfSubjectAccessReview>().collection("");
    for right in rights {
        let review = json!({ "spec": { "resourceAttributes": right } });
        if hub.create(&reviews, &review).await?.parse::<Value>()?["status"]["allowed"] != true {
            return Ok(Some(right));
        }
    }
    Ok(None)
}
