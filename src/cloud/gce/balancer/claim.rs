//! Whose a Service is, and which kind of load balancer it asks for.

use super::resources::Rule;
use crate::cloud::service::{Claim, Service};

pub const CLEANUP: &str = "service.kubernetes.io/load-balancer-cleanup";
/// The first that is present decides.
pub const TYPE_ANNOTATIONS: [&str; 2] = ["networking.gke.io/load-balancer-type", "cloud.google.com/load-balancer-type"];
const EXTERNAL_CLASS: &str = "networking.gke.io/l4-regional-external-legacy";
const INTERNAL_CLASS: &str = "networking.gke.io/l4-regional-internal-legacy";

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Scheme {
    External,
    Internal,
}

impl Scheme {
    pub const ALL: [Self; 2] = [Self::External, Self::Internal];

    pub fn of(service: &Service) -> Self {
        match service.spec.load_balancer_class.as_deref() {
            Some(INTERNAL_CLASS) => Self::Internal,
            None if is_annotated_internal(service) => Self::Internal,
            _ => Self::External,
        }
    }

    /// From a `loadBalancingScheme` or an `addressType`. Both are external when absent.
    pub fn named(name: &str) -> Self {
        if name == "INTERNAL" { Self::Internal } else { Self::External }
    }

    pub fn other(self) -> Self {
        match self {
            Self::External => Self::Internal,
            Self::Internal => Self::External,
        }
    }

    pub fn finalizer(self) -> &'static str {
        match self {
            Self::External => "gke.networking.io/l4-netlb-v1",
            Self::Internal => "gke.networking.io/l4-ilb-v1",
        }
    }

    pub fn marks(self, service: &Service) -> bool {
        service.has_finalizer(self.finalizer())
    }
}

pub fn type_annotation(service: &Service) -> Option<(&'static str, &str)> {
    TYPE_ANNOTATIONS.into_iter().find_map(|key| Some((key, service.annotation(key)?)))
}

pub fn is_annotated_internal(service: &Service) -> bool {
    matches!(type_annotation(service), Some((_, "Internal" | "internal")))
}

pub fn has_foreign_class(service: &Service) -> bool {
    service.spec.load_balancer_class.as_deref().is_some_and(|class| ![EXTERNAL_CLASS, INTERNAL_CLASS].contains(&class))
}

pub fn wants_balancer(service: &Service) -> bool {
    service.is_load_balancer() && !service.is_deleting() && !has_foreign_class(service)
}

#[derive(Clone, Copy, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a setting of its own")]
pub struct Claims {
    pub classless: bool,
    pub classed: bool,
    pub leaves_new_external: bool,
    pub leaves_new_internal: bool,
}

impl Claims {
    pub fn claim(self, service: &Service) -> Claim {
        let is_marked = Scheme::ALL.iter().any(|scheme| scheme.marks(service));
        let is_in_scope = match service.spec.load_balancer_class.as_deref() {
            // A change of type wipes the class, so either controller may have made what is left.
            None => self.classless || !service.is_load_balancer(),
            Some(EXTERNAL_CLASS | INTERNAL_CLASS) => self.classed,
            // It took that class by way of another type, and we missed the moment in between.
            Some(_) => is_marked,
        };
        let is_held = is_marked || service.has_finalizer(CLEANUP);
        match (is_in_scope, wants_balancer(service), is_held) {
            (true, true, _) => Claim::Wanted,
            (true, false, true) => Claim::Released,
            _ => Claim::NotOurs,
        }
    }

    /// Whether a load balancer of this kind would be ours to make, and not ingress-gce's.
    pub fn takes(self, scheme: Scheme, service: &Service, rule: Option<&Rule>) -> bool {
        if service.spec.load_balancer_class.is_some() || scheme.marks(service) {
            return scheme.marks(service) || !has_foreign_class(service);
        }
        let rule = rule.filter(|rule| rule.scheme() == scheme);
        match scheme {
            Scheme::External => {
                !(self.leaves_new_external
                    || service.annotation("cloud.google.com/l4-rbs") == Some("enabled")
                    || service.has_finalizer("gke.networking.io/l4-netlb-v2")
                    || service.has_finalizer("gke.networking.io/l4-netlb-v3")
                    || rule.is_some_and(|rule| rule.backend_service.is_some()))
            }
            Scheme::Internal => {
                rule.is_some() || !(self.leaves_new_internal || service.has_finalizer("gke.networking.io/l4-ilb-v2"))
            }
        }
    }

    /// Whether anything of this kind may exist. Old releases of the Go program set no finalizer for the kind.
    pub fn has_made(self, scheme: Scheme, service: &Service, rule: Option<&Rule>) -> bool {
        scheme.marks(service) || (rule.is_some_and(|rule| rule.scheme() == scheme) && self.takes(scheme, service, rule))
    }

    /// The same, as far as the Service alone tells.
    pub fn shows_balancer(self, service: &Service) -> bool {
        Scheme::ALL.iter().any(|scheme| scheme.marks(service))
            || (service.has_finalizer(CLEANUP)
                && !service.ingress.is_empty()
                && self.claim(service) != Claim::NotOurs
                && self.takes(Scheme::of(service), service, None))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const BOTH: Claims =
        Claims { classless: true, classed: true, leaves_new_external: false, leaves_new_internal: false };

    fn service(metadata: &Value, kind: &str, class: Option<&str>) -> Service {
        let service = json!({ "metadata": metadata, "spec": { "type": kind, "loadBalancerClass": class } });
        serde_json::from_value(service).unwrap()
    }

    #[test]
    fn each_controller_takes_its_own_classes() {
        let (plain, held) = (json!({}), json!({ "finalizers": [CLEANUP] }));
        let deleting = json!({ "finalizers": [CLEANUP], "deletionTimestamp": "now" });
        let (classless, classed) = (Claims { classed: false, ..BOTH }, Claims { classless: false, ..BOTH });
        for (claims, metadata, kind, class, claim) in [
            (classless, &plain, "LoadBalancer", None, Claim::Wanted),
            (classless, &plain, "LoadBalancer", Some(EXTERNAL_CLASS), Claim::NotOurs),
            (classed, &plain, "LoadBalancer", Some(INTERNAL_CLASS), Claim::Wanted),
            (classed, &deleting, "LoadBalancer", None, Claim::NotOurs),
            (classed, &held, "ClusterIP", None, Claim::Released),
            (BOTH, &deleting, "LoadBalancer", None, Claim::Released),
            (BOTH, &deleting, "LoadBalancer", Some("example.com/other"), Claim::NotOurs),
            (
                BOTH,
                &json!({ "finalizers": [Scheme::Internal.finalizer()] }),
                "LoadBalancer",
                Some("a/b"),
                Claim::Released,
            ),
            (BOTH, &plain, "ClusterIP", None, Claim::NotOurs),
        ] {
            assert_eq!(claims.claim(&service(metadata, kind, class)), claim, "{metadata} {kind} {class:?}");
        }
    }

    #[test]
    fn the_class_decides_the_scheme_before_the_annotations() {
        let [new, old] = TYPE_ANNOTATIONS;
        for (annotations, class, scheme) in [
            (json!({ old: "internal" }), None, Scheme::Internal),
            (json!({ new: "External", old: "Internal" }), None, Scheme::External),
            (json!({ new: "INTERNAL" }), None, Scheme::External),
            (json!({ new: "Internal" }), Some(EXTERNAL_CLASS), Scheme::External),
            (json!({}), Some(INTERNAL_CLASS), Scheme::Internal),
        ] {
            let service = service(&json!({ "annotations": annotations }), "LoadBalancer", class);
            assert_eq!(Scheme::of(&service), scheme, "{annotations} {class:?}");
        }
    }

    #[test]
    fn what_ingress_gce_has_marked_is_left_to_it_unless_we_marked_it_too() {
        use Scheme::{External, Internal};
        let rule = |fields: Value| serde_json::from_value::<Rule>(fields).ok();
        let finalizer = |name: &str| json!({ "finalizers": [format!("gke.networking.io/{name}")] });
        let leaving = Claims { leaves_new_external: true, leaves_new_internal: true, ..BOTH };
        let internal = rule(json!({ "loadBalancingScheme": "INTERNAL", "backendService": "b" }));
        for (claims, scheme, metadata, rule, is_taken) in [
            (BOTH, External, json!({ "annotations": { "cloud.google.com/l4-rbs": "enabled" } }), None, false),
            (BOTH, External, finalizer("l4-netlb-v2"), None, false),
            (BOTH, External, finalizer("l4-netlb-v3"), None, false),
            (BOTH, External, json!({}), rule(json!({ "backendService": "b" })), false),
            (BOTH, External, json!({}), internal.clone(), true),
            (leaving, External, json!({}), None, false),
            (leaving, External, finalizer("l4-netlb-v1"), None, true),
            (BOTH, Internal, finalizer("l4-ilb-v2"), None, false),
            (leaving, Internal, json!({}), None, false),
            (leaving, Internal, json!({}), internal, true),
            (leaving, Internal, finalizer("l4-ilb-v1"), None, true),
        ] {
            let service = service(&metadata, "LoadBalancer", None);
            assert_eq!(claims.takes(scheme, &service, rule.as_ref()), is_taken, "{scheme:?} {metadata} {rule:?}");
        }
    }
}
