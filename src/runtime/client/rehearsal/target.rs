//! The object that a request's path names.

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::runtime::{
    client::{Client, Path, Resource},
    patch,
};

#[derive(Clone, Eq, Hash, PartialEq)]
pub struct Target {
    pub server: String,
    pub resource: Resource,
    pub namespace: String,
    /// Empty for a collection.
    pub name: String,
}

impl Target {
    /// With the subresource, or an empty one. `None` for a path outside the resource tree.
    pub fn of(client: &Client, path: &Path) -> Option<(Self, String)> {
        let text = path.to_string();
        let segments: Vec<_> = text.split('/').map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
        let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
        let (group, version, rest) = match &segments[..] {
            ["", "api", version, rest @ ..] => ("", *version, rest),
            ["", "apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return None,
        };
        let (namespace, plural, rest) = match rest {
            ["namespaces", namespace, plural, rest @ ..] => (*namespace, *plural, rest),
            [plural, rest @ ..] => ("", *plural, rest),
            [] => return None,
        };
        let [name, subresource] = [0, 1].map(|at| rest.get(at).copied().unwrap_or_default().to_owned());
        let [group, version, plural] = [group, version, plural].map(|text| text.to_owned().into());
        let (server, resource) = (client.connection.host(), Resource { group, version, plural });
        Some((Self { server, resource, namespace: namespace.into(), name }, subresource))
    }

    pub fn path(&self) -> Path {
        self.resource.object(&self.namespace, &self.name)
    }

    /// Fills in what the server takes from the path. Our own writes leave out the kind only for those named here.
    pub fn typed(&self, mut object: Value) -> Value {
        let kind = match (&*self.resource.group, &*self.resource.plural) {
            ("", "secrets") => "Secret",
            ("", "namespaces") => "Namespace",
            ("certificates.k8s.io", _) => "CertificateSigningRequest",
            (_, plural) => object["kind"].as_str().unwrap_or(plural),
        };
        let namespace = Some(&self.namespace).filter(|namespace| !namespace.is_empty());
        let known = json!({ "kind": kind, "metadata": { "namespace": namespace, "name": self.name } });
        patch::apply(&mut object, &known);
        object
    }
}
