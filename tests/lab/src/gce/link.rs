//! The paths of resources, and links to them.

use std::fmt;

use super::{PROJECT, REGION, ZONES, schema};

/// Replies name this host, whichever was called.
pub(super) const ROOT: &str = "https://www.googleapis.com/compute/v1/";

/// The full link for a path. One that does not start with `projects/` is in the cluster's project.
pub fn link(path: &str) -> String {
    format!("{ROOT}{}", resolve(PROJECT, path))
}

pub fn last_part(link: &str) -> &str {
    link.rsplit('/').next().unwrap_or_default()
}

/// The path, from `projects/` on, for a full or partial link in a request to `project`.
pub(super) fn resolve(project: &str, link: &str) -> String {
    // The Go program's links to a pool's instances start with a slash, so Google takes those.
    let link = link.trim_start_matches('/');
    link.find("projects/").map_or_else(|| format!("projects/{project}/{link}"), |start| link[start..].to_owned())
}

/// The path in a link that the simulator has stored.
pub(super) fn path_of(link: &serde_json::Value) -> &str {
    link.as_str().unwrap_or_default().trim_start_matches(ROOT)
}

pub(super) fn region_of(zone: &str) -> &str {
    zone.rsplit_once('-').map_or(zone, |(region, _)| region)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Path {
    pub project: String,
    /// `global`, `regions/R` or `zones/Z`. Empty for a zone or a region itself.
    pub scope: String,
    pub kind: String,
    /// Empty for the collection.
    pub name: String,
}

impl Path {
    pub fn new(project: &str, scope: &str, kind: &str, name: &str) -> Self {
        Self { project: project.into(), scope: scope.into(), kind: kind.into(), name: name.into() }
    }

    pub fn parse(path: &str) -> Option<Self> {
        Self::split(path).filter(|(path, action)| !path.name.is_empty() && action.is_empty()).map(|(path, _)| path)
    }

    /// A collection or a resource, and the action that may follow it.
    pub fn split(path: &str) -> Option<(Self, &str)> {
        let parts: Vec<_> = path.split('/').collect();
        let ["projects", project, ref rest @ ..] = parts[..] else { return None };
        let (scope, rest) = match rest {
            _ if parts.contains(&"") => return None,
            [] => return Some((Self::new(project, "", "projects", project), "")),
            ["zones" | "regions"] | ["zones" | "regions", _] => rest.split_at(0),
            ["global" | "aggregated", ..] => rest.split_at(1),
            ["zones" | "regions", ..] => rest.split_at(2),
            _ => return None,
        };
        let (kind, name, action) = match *rest {
            [kind] => (kind, "", ""),
            [kind, name] => (kind, name, ""),
            [kind, name, action] => (kind, name, action),
            _ => return None,
        };
        Some((Self::new(project, &scope.join("/"), kind, name), action))
    }

    /// Where an administrator's `collection` puts a new resource.
    #[track_caller]
    pub fn placed(collection: &str, name: &str) -> Self {
        let scope = match schema::level_of(collection) {
            Some("zones") => format!("zones/{}/", ZONES[0]),
            Some("regions") => format!("regions/{REGION}/"),
            Some(_) => "global/".to_owned(),
            None => String::new(),
        };
        Self::parse(&resolve(PROJECT, &format!("{scope}{collection}/{name}"))).expect("a collection and a name")
    }

    /// `global`, `regions` or `zones`.
    pub fn level(&self) -> &str {
        self.scope.split('/').next().unwrap_or_default()
    }

    /// The path of its zone or region.
    pub fn location(&self) -> Option<String> {
        self.scope.contains('/').then(|| format!("projects/{}/{}", self.project, self.scope))
    }

    /// The field in which a resource names its [`location`](Self::location), and the link.
    pub fn location_field(&self) -> Option<(&str, String)> {
        Some((self.level().trim_end_matches('s'), link(&self.location()?)))
    }

    /// What the paths of its siblings start with.
    pub fn collection(&self) -> String {
        let scope = if self.scope.is_empty() { String::new() } else { format!("{}/", self.scope) };
        format!("projects/{}/{scope}{}/", self.project, self.kind)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.collection(), self.name)
    }
}
