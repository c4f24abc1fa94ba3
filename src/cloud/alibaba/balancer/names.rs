//! The names and descriptions that mark what belongs to a Service.

use std::fmt::Display;

use super::Kind;
use crate::cloud::service::Service;

/// A Service in a cluster, as the cloud's resources name it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Owner<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    pub cluster: &'a str,
}

impl<'a> Owner<'a> {
    pub fn of(service: &'a Service, cluster: &'a str) -> Self {
        Self { name: &service.name, namespace: &service.namespace, cluster }
    }

    /// Whom a group's name, or a listener's or backend's description, names. `None` for a user's own text.
    pub fn named_in(kind: Kind, mark: &'a str) -> Option<Self> {
        let (separator, details) = match kind {
            Kind::Clb => ('/', 1),
            Kind::Nlb => ('.', 2),
        };
        // A cluster's ID may hold the separator.
        let mut parts = mark.strip_prefix("k8s")?.strip_prefix(separator)?.splitn(details + 3, separator).skip(details);
        Some(Self { name: parts.next()?, namespace: parts.next()?, cluster: parts.next()? })
    }

    pub fn owns(self, kind: Kind, mark: &str) -> bool {
        Owner::named_in(kind, mark).is_some_and(|named| named == self)
    }

    pub fn clb_mark(self, port: impl Display) -> String {
        format!("k8s/{port}/{}/{}/{}", self.name, self.namespace, self.cluster)
    }

    pub fn nlb_mark(self, port: impl Display, protocol: impl Display) -> String {
        format!("k8s.{port}.{protocol}.{}.{}.{}", self.name, self.namespace, self.cluster)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_belongs_to_one_service_of_one_cluster() {
        let web = Owner { name: "web", namespace: "shop", cluster: "c.1" };
        assert!(web.owns(Kind::Clb, &web.clb_mark(80)) && web.owns(Kind::Nlb, &web.nlb_mark("1_9", "TCP")));
        for other in
            ["", "by-hand", "k8s/80/web/shop", "k8s/80/web/shop/c.12", "k8s/80/web/shop/c.1/x", "k8s/80/shop/web/c.1"]
        {
            assert!(!web.owns(Kind::Clb, other), "{other}");
        }
        assert!(!web.owns(Kind::Nlb, &web.clb_mark(80)));
    }
}
