//! Request paths. Names come from users, so a path is built only here, where a name stays one segment.

use std::{borrow::Cow, fmt, fmt::Write as _};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Error;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Resource {
    pub group: Cow<'static, str>,
    pub version: Cow<'static, str>,
    pub plural: Cow<'static, str>,
}

impl Resource {
    pub const fn new(group: &'static str, version: &'static str, plural: &'static str) -> Self {
        Self { group: Cow::Borrowed(group), version: Cow::Borrowed(version), plural: Cow::Borrowed(plural) }
    }

    pub const fn of<K: k8s_openapi::Resource>() -> Self {
        Self::new(K::GROUP, K::VERSION, K::URL_PATH_SEGMENT)
    }

    /// Every object in `namespace`, or in the cluster if that is empty.
    pub fn collection(&self, namespace: &str) -> Path {
        let root = Path::api(&self.group, &self.version);
        if namespace.is_empty() { root } else { root.join("namespaces").join(namespace) }.join(&self.plural)
    }

    pub fn object(&self, namespace: &str, name: &str) -> Path {
        self.collection(namespace).join(name)
    }

    /// The collection narrowed to one name, which is how RBAC lets a single object be listed and watched.
    pub fn named(&self, namespace: &str, name: &str) -> Path {
        self.collection(namespace).query("fieldSelector", &format!("metadata.name={name}"))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Path {
    text: String,
    query: String,
    bad_segment: Option<String>,
}

impl Path {
    /// A path outside the resource tree, such as `version`.
    pub fn root(segment: &str) -> Self {
        Self::default().join(segment)
    }

    pub fn api(group: &str, version: &str) -> Self {
        if group.is_empty() { Self::root("api") } else { Self::root("apis").join(group) }.join(version)
    }

    /// Escaping is not enough: the server decodes before it routes, and an empty name would address the collection.
    pub fn join(mut self, segment: &str) -> Self {
        if matches!(segment, "" | "." | "..") || segment.contains(['/', '%']) {
            self.bad_segment = Some(segment.into());
        }
        let _ = write!(self.text, "/{}", utf8_percent_encode(segment, RESERVED));
        self
    }

    pub fn query(mut self, key: &str, value: &str) -> Self {
        let separator = if self.query.is_empty() { '?' } else { '&' };
        let _ = write!(self.query, "{separator}{key}={}", utf8_percent_encode(value, RESERVED));
        self
    }

    /// Whether a POST to it only asks a question: a review, or a dry run.
    pub(super) fn stores_nothing(&self) -> bool {
        let reviews = ["/apis/authorization.k8s.io/", "/apis/authentication.k8s.io/"];
        reviews.iter().any(|group| self.text.starts_with(group))
            || self.query.split(['?', '&']).any(|pair| pair == "dryRun=All")
    }

    pub(super) fn parameter(&self, key: &str) -> Option<String> {
        let mut pairs = form_urlencoded::parse(self.query.trim_start_matches('?').as_bytes());
        pairs.find(|(name, _)| name == key).map(|(_, value)| value.into_owned())
    }

    pub(super) fn to_uri(&self) -> Result<String, Error> {
        match &self.bad_segment {
            Some(segment) => Err(Error::BadName(segment.clone())),
            None => Ok(format!("{}{}", self.text, self.query)),
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROLES: Resource = Resource::new("rbac.authorization.k8s.io", "v1", "roles");

    #[test]
    fn names_and_query_values_stay_text() {
        let uri = ROLES.object("ns", "system:a b?x=#").query("fieldManager", "a&force=true").to_uri().unwrap();
        let expected = "/apis/rbac.authorization.k8s.io/v1/namespaces/ns/roles/system:a%20b%3Fx%3D%23\
                        ?fieldManager=a%26force%3Dtrue";
        assert_eq!(uri, expected);
    }

    #[test]
    fn a_name_that_would_address_something_else_is_refused() {
        for name in ["", ".", "..", "a/status", "a%2Fstatus"] {
            assert!(matches!(ROLES.object("ns", name).to_uri(), Err(Error::BadName(_))), "{name:?}");
        }
        assert!(ROLES.object("../kube-system", "a").to_uri().is_err());
    }
}
