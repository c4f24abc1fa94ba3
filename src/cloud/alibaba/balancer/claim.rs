//! Which Services get which kind of load balancer.

use std::fmt;

use super::annotations::{CLASS, TUNNEL_TYPE, TYPE};
use crate::cloud::{
    alibaba::account::Gates,
    service::{Claim, Service},
};

const NLB_CLASS: &str = "alibabacloud.com/nlb";

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Kind {
    Clb,
    Nlb,
}

impl Kind {
    pub fn finalizer(self) -> &'static str {
        match self {
            Self::Clb => "service.k8s.alibaba/resources",
            Self::Nlb => "service.k8s.alibaba/nlb",
        }
    }

    pub(super) fn controller(self) -> &'static str {
        match self {
            Self::Clb => "service-controller",
            Self::Nlb => "nlb-controller",
        }
    }

    pub fn claim(self, service: &Service, gates: Gates) -> Claim {
        let class = service.spec.load_balancer_class.as_deref();
        let named_type = TYPE.modern_value(service).filter(|named| gates.type_annotation && !named.is_empty());
        let is_asked_for = match self {
            Self::Nlb => class == Some(NLB_CLASS) || named_type == Some("nlb"),
            // The tunnel's controller may use the same finalizer.
            Self::Clb if TUNNEL_TYPE.modern_value(service).is_some() => return Claim::NotOurs,
            Self::Clb if CLASS.modern_value(service).is_some_and(|class| !class.is_empty()) => {
                if !has_given_up_its_balancer(service) {
                    return Claim::NotOurs;
                }
                false
            }
            Self::Clb => class.is_none() && named_type.is_none(),
        };
        if is_asked_for && service.is_load_balancer() && !service.is_deleting() {
            Claim::Wanted
        } else if service.has_finalizer(self.finalizer()) {
            Claim::Released
        } else {
            Claim::NotOurs
        }
    }
}

/// For a Service that is not wanted. An annotation or a feature gate can also bring that about, and neither may cost it
/// its load balancer. A class can only have been set on the way back from another type.
pub(super) fn has_given_up_its_balancer(service: &Service) -> bool {
    service.is_deleting() || !service.is_load_balancer() || service.spec.load_balancer_class.is_some()
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Clb => "CLB",
            Self::Nlb => "NLB",
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{
        Claim::{NotOurs, Released, Wanted},
        *,
    };

    #[test]
    fn each_service_has_at_most_one_kind() {
        let typed = json!({ TYPE.key(): "nlb" });
        let cases = [
            ("LoadBalancer", Value::Null, json!({}), false, (Wanted, NotOurs)),
            ("ClusterIP", Value::Null, json!({}), false, (Released, NotOurs)),
            ("LoadBalancer", json!(NLB_CLASS), json!({}), false, (Released, Wanted)),
            ("LoadBalancer", Value::Null, typed.clone(), false, (Wanted, NotOurs)),
            ("LoadBalancer", Value::Null, typed, true, (Released, Wanted)),
            ("LoadBalancer", Value::Null, json!({ CLASS.key(): "other" }), false, (NotOurs, NotOurs)),
            ("ClusterIP", Value::Null, json!({ CLASS.key(): "other" }), false, (Released, NotOurs)),
            ("ClusterIP", Value::Null, json!({ TUNNEL_TYPE.key(): "" }), false, (NotOurs, NotOurs)),
        ];
        for (kind, class, annotations, type_annotation, expected) in cases {
            let metadata = json!({ "annotations": annotations, "finalizers": [Kind::Clb.finalizer()] });
            let wire = json!({ "metadata": metadata, "spec": { "type": kind, "loadBalancerClass": class } });
            let service: Service = serde_json::from_value(wire.clone()).unwrap();
            let gates =
                Gates { endpoint_slices: true, dual_stack: false, filters_node_changes: false, type_annotation };
            assert_eq!((Kind::Clb.claim(&service, gates), Kind::Nlb.claim(&service, gates)), expected, "{wire}");
        }
    }
}
