//! What a Service asks for, as a planner reads it.

use super::{
    ID_LABEL, Kind,
    annotations::{self, Annotations},
    names::Owner,
    tags::{self, Tags},
};
use crate::cloud::service::{Port, Service, Target};

pub struct Request<'a> {
    pub kind: Kind,
    pub service: &'a Service,
    pub annotations: Annotations<'a>,
    pub owner: Owner<'a>,
    pub default_name: String,
    is_eni: bool,
}

impl<'a> Request<'a> {
    pub fn new(kind: Kind, service: &'a Service, cluster: &'a str, defaults_to_eni: bool) -> Self {
        Self {
            kind,
            service,
            annotations: Annotations::new(service, kind),
            owner: Owner::of(service, cluster),
            default_name: service.balancer_name(),
            is_eni: annotations::is_eni(service, defaults_to_eni),
        }
    }

    /// The id of the user's load balancer, if the Service reuses one.
    pub fn reused(&self) -> Option<&'a str> {
        self.annotations.text(&annotations::ID)
    }

    /// A cluster's load balancer that the Service never got onto may hold a namesake's groups, or be the Service's own.
    pub fn may_have_used(&self, id: &str, tags: &Tags) -> bool {
        !tags::mark_a_cluster(tags) || (served_on(self.service) == Some(id) && !self.owns(tags))
    }

    pub fn owns(&self, tags: &Tags) -> bool {
        tags.get(tags::OWNER) == Some(&self.default_name)
    }

    /// The load balancer that the Service is on, if that is neither the one that it names nor `own`. Then a listing
    /// lags, or the `id` was changed.
    pub fn unaccounted(&self, own: Option<&str>) -> Option<&'a str> {
        served_on(self.service).filter(|id| ![own, self.reused()].contains(&Some(id)))
    }

    /// Whether the [unaccounted](Self::unaccounted) one is a user's that it used. A copy of a Service has the label
    /// too, but no address.
    pub fn has_left_behind(&self, tags: &Tags) -> bool {
        self.reused().is_some() && !self.service.ingress.is_empty() && !tags::mark_a_cluster(tags)
    }

    pub fn manages_listeners(&self) -> bool {
        self.reused().is_none() || self.annotations.is_on(&annotations::FORCE_OVERRIDE_LISTENERS)
    }

    pub fn is_preserved(&self) -> bool {
        self.annotations.text(&annotations::PRESERVE_LB_ON_DELETE).is_some()
    }

    /// The two tags of everything that is made for the Service.
    pub fn own_tags(&self) -> Tags {
        [(tags::OWNER.into(), self.default_name.clone()), (tags::CLUSTER.into(), self.owner.cluster.into())].into()
    }

    pub fn additional_tags(&self) -> Tags {
        tags::parse(self.annotations.text(&annotations::ADDITIONAL_RESOURCE_TAGS).unwrap_or_default())
    }

    pub fn is_eni(&self) -> bool {
        self.is_eni
    }

    /// What stands for `port` in the name of its server group.
    pub fn group_port(&self, port: &Port) -> String {
        match &port.target_port {
            Target::Number(number) if self.is_eni => number.to_string(),
            Target::Name(name) if self.is_eni => name.to_string(),
            _ => port.node_port.to_string(),
        }
    }

    /// The id of the user's group that takes the backends of `port`.
    pub fn users_group(&self, port: &Port) -> anyhow::Result<Option<&'a str>> {
        let id =
            self.reused().map(|_| self.annotations.for_port(&annotations::VGROUP_PORT, port.number)).transpose()?;
        Ok(id.flatten().filter(|id| !id.is_empty()))
    }
}

/// The id of the load balancer on which a pass over the Service last succeeded.
pub fn served_on(service: &Service) -> Option<&str> {
    service.labels.get(ID_LABEL).map(String::as_str).filter(|id| !id.is_empty())
}
