//! Names of Compute resources and collections, in the one spelling that is compared and requested.

use std::{fmt, str::FromStr};

use anyhow::{Context as _, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize, Serializer};

/// A project's ID may hold a domain, as in `example.com:shop`.
const NOT_IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':');
const ROOT: &str = "https://www.googleapis.com/compute/v1/";
/// Keeps a URL well below what proxies take.
const MAX_FILTER_BYTES: usize = 2000;

/// A resource's URL from `projects/` on. Replies name Google's host whatever host was called, so the rest is dropped.
/// It is sent as it is: most fields take partial links.
#[derive(Clone, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(from = "String")]
pub struct Link(Box<str>);

#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Collection(Link);

impl Link {
    pub fn project(project: &str) -> Self {
        Collection(Self("projects".into())).named(project)
    }

    /// A global collection of this project.
    pub fn global(&self, kind: &'static str) -> Collection {
        Collection(Self(format!("{self}/global/{kind}").into()))
    }

    /// A collection below this resource, such as `instances` below a zone.
    pub fn collection(&self, path: &'static str) -> Collection {
        Collection(Self(format!("{self}/{path}").into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// For the few fields whose reference asks for a fully-qualified link.
    pub fn url(&self) -> String {
        format!("{ROOT}{self}")
    }

    pub fn serialize_as_url<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.url())
    }

    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// What the resource is one of, such as `targetPools`.
    pub fn kind(&self) -> &str {
        self.0.rsplit('/').nth(1).unwrap_or_default()
    }

    pub fn project_id(&self) -> &str {
        self.0.split('/').nth(1).unwrap_or_default()
    }

    pub fn zone(&self) -> Option<&str> {
        self.place("zones")
    }

    pub fn region(&self) -> Option<&str> {
        self.place("regions")
    }

    fn place(&self, scope: &str) -> Option<&str> {
        let mut parts = self.0.split('/').skip(2);
        (parts.next() == Some(scope)).then(|| parts.next()).flatten()
    }

    /// The collection that the resource is in.
    pub fn siblings(&self) -> Collection {
        Collection(Self(self.0.rsplit_once('/').map_or("", |(parent, _)| parent).into()))
    }

    /// Where the operations on this resource are kept.
    pub(super) fn operations(&self) -> Collection {
        let project = Self::project(self.project_id());
        match (self.zone(), self.region()) {
            (Some(zone), _) => project.collection("zones").named(zone).collection("operations"),
            (_, Some(region)) => project.collection("regions").named(region).collection("operations"),
            _ => project.global("operations"),
        }
    }

    /// False if a part of it would lead a request to another resource.
    pub(super) fn is_requestable(&self) -> bool {
        let is_plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(['%', '?', '#', '\\']);
        self.0.starts_with("projects/") && self.0.split('/').all(is_plain)
    }
}

impl From<String> for Link {
    fn from(url: String) -> Self {
        let start = if url.starts_with("projects/") { None } else { url.find("/projects/") };
        Self(start.map_or(&*url, |slash| &url[slash + 1..]).into())
    }
}

impl FromStr for Link {
    type Err = anyhow::Error;

    fn from_str(url: &str) -> Result<Self> {
        Some(Self::from(url.to_owned())).filter(Self::is_requestable).context("a link must hold projects/PROJECT/…")
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Collection {
    /// Any text stays one part of the path. If it cannot be a name, a request for it is refused.
    pub fn named(&self, name: &str) -> Link {
        Link(format!("{}/{}", self.0, utf8_percent_encode(name, NOT_IN_A_NAME)).into())
    }

    pub(super) fn path(&self) -> &Link {
        &self.0
    }
}

/// Narrows a listing. It only saves bytes: a caller checks what it gets.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter(pub(super) String);

impl Filter {
    pub fn name_starts_with(prefix: &str) -> Self {
        Self(format!("name eq {}.*", pattern(prefix)))
    }

    pub fn address(ip: &str) -> Self {
        Self(format!("address eq {}", pattern(ip)))
    }

    /// As few filters as together match all of `names`.
    pub fn names<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<Self> {
        let mut filters: Vec<Self> = Vec::new();
        for name in names.into_iter().map(pattern) {
            match filters.last_mut().filter(|last| last.0.len() + name.len() < MAX_FILTER_BYTES) {
                Some(last) => last.0.extend(["|", &name]),
                None => filters.push(Self(format!("name eq {name}"))),
            }
        }
        filters
    }
}

/// Whatever no name holds becomes "any character", so that no text can change the filter's meaning.
fn pattern(text: &str) -> String {
    text.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '.' }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_the_same_on_every_host() {
        let made = Link::project("projects").collection("zones").named("z-a").collection("instances").named("n");
        for host in ["", "https://www.googleapis.com/compute/v1/", "http://127.0.0.1:1/compute/beta/"] {
            assert_eq!(format!("{host}projects/projects/zones/z-a/instances/n").parse::<Link>().unwrap(), made);
        }
        assert_eq!((made.zone(), made.region(), made.kind(), made.name()), (Some("z-a"), None, "instances", "n"));
        assert_eq!(made.operations().named("o").as_str(), "projects/projects/zones/z-a/operations/o");
    }

    #[test]
    fn text_that_is_no_name_leads_nowhere() {
        let routes = Link::project("example.com:shop").global("routes");
        assert!(routes.named("a-1").is_requestable());
        for text in ["", "..", "../firewalls/x", "a?b", "a b", "%2e%2e"] {
            assert!(!routes.named(text).is_requestable(), "{text}");
        }
        assert_eq!(Filter::name_starts_with("a) (b|").0, "name eq a...b..*");
    }

    #[test]
    fn many_names_take_few_filters() {
        let names: Vec<_> = (0..1000).map(|index| format!("node-{index:04}")).collect();
        let filters = Filter::names(names.iter().map(String::as_str));
        let matched: Vec<_> = filters.iter().flat_map(|filter| filter.0["name eq ".len()..].split('|')).collect();
        assert_eq!((filters.len(), matched), (6, names.iter().map(String::as_str).collect()));
    }

    #[test]
    fn fuzz_a_link_that_may_be_requested_stays_in_its_place() {
        crate::fuzz::texts(
            &["https://www.googleapis.com/compute/v1/projects/p/zones/z-a/instances/n", "projects/p/global/routes/r"],
            |text| {
                let Ok(link) = text.parse::<Link>() else { return };
                let _ = (
                    link.name(),
                    link.kind(),
                    link.project_id(),
                    link.zone(),
                    link.region(),
                    link.siblings(),
                    link.operations(),
                );
                assert!(
                    !link.is_requestable()
                        || !(link.as_str().contains(['?', '#', '%', '\\']) || link.as_str().contains("/../"))
                );
            },
        );
    }
}
