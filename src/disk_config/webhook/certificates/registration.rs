//! Finds our two webhooks among the cluster's.

use std::sync::Arc;

use http::Uri;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration, WebhookClientConfig,
};
use serde::Deserialize;

use crate::runtime::{client::Resource, object::Meta};

/// The next three arrays are in this order too.
pub const KINDS: [Resource; 2] =
    [Resource::of::<ValidatingWebhookConfiguration>(), Resource::of::<MutatingWebhookConfiguration>()];
pub const CONFIGURATIONS: [&str; 2] =
    ["discoblocks-validating-webhook-configuration", "discoblocks-mutating-webhook-configuration"];
pub const HOOKS: [&str; 2] = ["validatediskconfig.kb.io", "mpod.kb.io"];

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Registration {
    pub metadata: Meta,
    webhooks: Vec<Hook>,
}

#[derive(Clone, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Hook {
    pub name: String,
    pub client_config: WebhookClientConfig,
}

impl Hook {
    /// The name that the API server expects in the certificate.
    pub fn host(&self) -> Option<String> {
        self.endpoint().map(|(host, _)| host)
    }

    pub fn trusts(&self, bundle: &[u8]) -> bool {
        self.client_config.ca_bundle.as_ref().is_some_and(|held| held.0 == bundle)
    }

    fn endpoint(&self) -> Option<(String, i32)> {
        if let Some(service) = &self.client_config.service {
            return Some((format!("{}.{}.svc", service.name, service.namespace), service.port.unwrap_or(443)));
        }
        let url: Uri = self.client_config.url.as_ref()?.parse().ok()?;
        Some((url.host()?.trim_matches(['[', ']']).into(), url.port_u16().unwrap_or(443).into()))
    }
}

/// Each hook of ours, after its place in [`KINDS`] and its configuration.
///
/// Every kubebuilder project calls its pod webhook `mpod.kb.io`. One is ours only in Discoblocks' configuration, or
/// if it is served where the DiskConfig validator is.
pub fn ours(all: &[Vec<Arc<Registration>>; 2]) -> Vec<(usize, &Registration, &Hook)> {
    let named = |kind: usize| {
        let hooks =
            all[kind].iter().flat_map(move |found| found.webhooks.iter().map(move |hook| (kind, &**found, hook)));
        hooks.filter(move |(_, _, hook)| hook.name == HOOKS[kind])
    };
    let is_ours = |(kind, found, hook): &(usize, &Registration, &Hook)| {
        found.metadata.name == CONFIGURATIONS[*kind]
            || named(0).any(|(_, _, validator)| validator.endpoint() == hook.endpoint())
    };
    named(0).chain(named(1).filter(is_ours)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn registration(name: &str, hook: &str, url: &str) -> Arc<Registration> {
        let hooks = json!([{ "name": hook, "clientConfig": { "url": url } }]);
        serde_json::from_value(json!({ "metadata": { "name": name }, "webhooks": hooks })).unwrap()
    }

    #[test]
    fn another_projects_pod_webhook_is_not_ours() {
        let all = [
            vec![registration("renamed", HOOKS[0], "https://[::1]:9443/validate")],
            vec![
                registration("beside-it", HOOKS[1], "https://[::1]:9443/mutate-v1-pod"),
                registration("a-strangers", HOOKS[1], "https://[::1]:9444/mutate-v1-pod"),
            ],
        ];
        let found: Vec<_> =
            ours(&all).iter().map(|(_, found, hook)| (found.metadata.name.as_str(), hook.host())).collect();
        assert_eq!(found, [("renamed", Some("::1".into())), ("beside-it", Some("::1".into()))]);
    }
}
