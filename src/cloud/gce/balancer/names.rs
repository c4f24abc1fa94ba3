//! The names and descriptions of a load balancer's resources. They must equal the Go program's to the byte.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::{
    claim::Scheme,
    wanted::{Affinity, Protocol},
};
use crate::cloud::{
    gce::api::{Link, Project},
    service::Service,
};

const BALANCER_LENGTH: usize = 32;

/// A `Local` Service has a health check of its own. All others share one.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Owner {
    Service,
    Cluster,
}

pub struct Names<'a> {
    pub project: &'a Project,
    pub cluster_id: &'a str,
    pub scheme: Scheme,
    pub balancer: String,
    service: String,
}

/// The only load balancer that a resource of this name could belong to.
pub fn balancer_in(name: &str) -> Option<&str> {
    name.strip_prefix("k8s-fw-").or_else(|| name.strip_prefix("k8s-")).unwrap_or(name).get(..BALANCER_LENGTH)
}

/// Unlike the other names it needs neither the cluster ID nor the scheme, so it can be read to learn of those.
pub fn rule(project: &Project, balancer: &str) -> Link {
    project.regional("forwardingRules").named(balancer)
}

impl<'a> Names<'a> {
    pub fn new(project: &'a Project, cluster_id: &'a str, scheme: Scheme, service: &Service) -> Self {
        Self { project, cluster_id, scheme, balancer: service.balancer_name(), service: service.key() }
    }

    pub fn rule(&self) -> Link {
        rule(self.project, &self.balancer)
    }

    pub fn address(&self) -> Link {
        self.project.regional("addresses").named(&self.balancer)
    }

    pub fn pool(&self) -> Link {
        self.project.regional("targetPools").named(&self.balancer)
    }

    pub fn own_backend_service(&self) -> Link {
        self.project.regional("backendServices").named(&self.balancer)
    }

    pub fn shared_backend_service(&self, protocol: Protocol, affinity: Affinity) -> Link {
        let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, affinity.in_kubernetes().as_bytes());
        let (id, protocol, hash) = (self.cluster_id, protocol.lower_case(), hex::encode(&hash.as_ref()[..8]));
        self.project.regional("backendServices").named(&format!("k8s-{id}-internal-{protocol}-nmv1-{hash}"))
    }

    pub fn group_name(&self) -> String {
        if self.cluster_id.is_empty() { "k8s-ig".into() } else { format!("k8s-ig--{}", self.cluster_id) }
    }

    pub fn group(&self, zone: &str) -> Link {
        self.project.zonal(zone, "instanceGroups").named(&self.group_name())
    }

    pub fn check(&self, owner: Owner) -> Link {
        let kind = match self.scheme {
            Scheme::External => "httpHealthChecks",
            Scheme::Internal => "healthChecks",
        };
        match owner {
            Owner::Service => self.project.global(kind).named(&self.balancer),
            Owner::Cluster => self.project.global(kind).named(&format!("k8s-{}-node", self.cluster_id)),
        }
    }

    pub fn probe_firewall(&self, owner: Owner) -> Link {
        let check = self.check(owner);
        self.firewall(&match (self.scheme, owner) {
            (Scheme::External, Owner::Service) => format!("k8s-{}-http-hc", check.name()),
            (Scheme::External, Owner::Cluster) => format!("{}-http-hc", check.name()),
            (Scheme::Internal, _) => format!("{}-hc", check.name()),
        })
    }

    pub fn traffic_firewall(&self) -> Link {
        self.firewall(&format!("k8s-fw-{}", self.balancer))
    }

    pub fn deny_firewall(&self) -> Link {
        self.firewall(&format!("k8s-fw-{}-deny", self.balancer))
    }

    /// What releases before Kubernetes 1.17 called an internal load balancer's traffic rule.
    pub fn legacy_firewall(&self) -> Link {
        self.firewall(&self.balancer)
    }

    fn firewall(&self, name: &str) -> Link {
        self.project.shared("firewalls").named(name)
    }

    pub fn description(&self) -> String {
        describing(&self.service)
    }

    pub fn firewall_description(&self, ip: &str) -> String {
        format!(r#"{{"kubernetes.io/service-name":"{}", "kubernetes.io/service-ip":"{ip}"}}"#, self.service)
    }

    pub fn cluster_description(&self) -> String {
        format!(r#"{{"kubernetes.io/cluster-id":"{}"}}"#, self.cluster_id)
    }

    pub fn check_description(&self, owner: Owner) -> String {
        match (self.scheme, owner) {
            (Scheme::External, _) => describing(self.check(owner).name()),
            (Scheme::Internal, Owner::Service) => self.description(),
            (Scheme::Internal, Owner::Cluster) => String::new(),
        }
    }
}

fn describing(name: &str) -> String {
    format!(r#"{{"kubernetes.io/service-name":"{name}"}}"#)
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn project() -> Project {
        let network = Link::project("p").global("networks").named("net");
        Project { id: "p".into(), network_project: "p".into(), region: "r".into(), zone: "r-a".into(), network }
    }

    #[test]
    fn names_are_the_go_programs() {
        const LB: &str = "a3f2b8c1e5d4a4b6f9e7d0a1b2c3d4e5";
        let service = Service { uid: "3f2b8c1e-5d4a-4b6f-9e7d-0a1b2c3d4e5f".into(), ..Service::default() };
        let project = project();
        let [external, internal] = Scheme::ALL.map(|scheme| Names::new(&project, "id", scheme, &service));
        for (link, name) in [
            (external.rule(), "LB"),
            (external.traffic_firewall(), "k8s-fw-LB"),
            (external.deny_firewall(), "k8s-fw-LB-deny"),
            (external.check(Owner::Cluster), "k8s-id-node"),
            (external.probe_firewall(Owner::Cluster), "k8s-id-node-http-hc"),
            (external.probe_firewall(Owner::Service), "k8s-LB-http-hc"),
            (internal.probe_firewall(Owner::Cluster), "k8s-id-node-hc"),
            (internal.probe_firewall(Owner::Service), "LB-hc"),
            (internal.group("r-a"), "k8s-ig--id"),
            (
                internal.shared_backend_service(Protocol::Tcp, Affinity::None),
                "k8s-id-internal-tcp-nmv1-6eef6648406c333a",
            ),
            (
                internal.shared_backend_service(Protocol::Udp, Affinity::ClientIp),
                "k8s-id-internal-udp-nmv1-1668fd70f588116e",
            ),
        ] {
            assert_eq!(link.name(), name.replace("LB", LB));
            assert_eq!(balancer_in(link.name()) == Some(LB), name.contains("LB"), "{name}");
        }
        assert_eq!(Names::new(&project, "", Scheme::Internal, &service).group_name(), "k8s-ig");
    }
}
