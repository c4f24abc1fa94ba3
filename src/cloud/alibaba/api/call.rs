//! One request: a product, an action and flat parameters.

use std::{collections::BTreeMap, fmt::Display};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Product {
    Ecs,
    Vpc,
    Slb,
    Nlb,
    Eflo,
}

impl Product {
    pub const ALL: [Self; 5] = [Self::Ecs, Self::Vpc, Self::Slb, Self::Nlb, Self::Eflo];

    pub fn call(self, action: &'static str) -> Call {
        Call { product: self, action, params: Params::default() }
    }

    /// As in its host names.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ecs => "ecs",
            Self::Vpc => "vpc",
            Self::Slb => "slb",
            Self::Nlb => "nlb",
            Self::Eflo => "eflo-controller",
        }
    }

    pub(super) fn version(self) -> &'static str {
        match self {
            Self::Ecs => "2014-05-26",
            Self::Vpc => "2016-04-28",
            Self::Slb => "2014-05-15",
            Self::Nlb => "2022-04-30",
            Self::Eflo => "2022-12-15",
        }
    }
}

/// Lists are `Name.1`, `Name.2`, and objects `Name.Field`.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Params(BTreeMap<String, String>);

impl Params {
    pub fn set(mut self, name: &str, value: impl Display) -> Self {
        self.0.insert(name.into(), value.to_string());
        self
    }

    pub fn maybe(self, name: &str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |params, value| params.set(name, value))
    }

    pub fn list(self, name: &str, values: impl IntoIterator<Item = impl Display>) -> Self {
        (1..).zip(values).fold(self, |params, (number, value)| params.set(&format!("{name}.{number}"), value))
    }

    pub fn object(mut self, name: &str, fields: Self) -> Self {
        self.0.extend(fields.0.into_iter().map(|(field, value)| (format!("{name}.{field}"), value)));
        self
    }

    pub fn objects(self, name: &str, objects: impl IntoIterator<Item = Self>) -> Self {
        (1..).zip(objects).fold(self, |params, (number, fields)| params.object(&format!("{name}.{number}"), fields))
    }

    pub fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// In the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Params {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// `RegionId` is added when it is sent, unless it is set here.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Call {
    pub product: Product,
    pub action: &'static str,
    pub params: Params,
}

impl Call {
    pub fn set(self, name: &str, value: impl Display) -> Self {
        Self { params: self.params.set(name, value), ..self }
    }

    pub fn maybe(self, name: &str, value: Option<impl Display>) -> Self {
        Self { params: self.params.maybe(name, value), ..self }
    }

    pub fn list(self, name: &str, values: impl IntoIterator<Item = impl Display>) -> Self {
        Self { params: self.params.list(name, values), ..self }
    }

    pub fn objects(self, name: &str, objects: impl IntoIterator<Item = Params>) -> Self {
        Self { params: self.params.objects(name, objects), ..self }
    }

    pub fn and(self, more: Params) -> Self {
        Self { params: self.params.and(more), ..self }
    }

    /// `Tag.N.Key` and `Tag.N.Value`. An empty value is left out.
    pub fn tags(self, tags: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Self {
        let tag = |key: &str, value: &str| {
            Params::default().set("Key", key).maybe("Value", Some(value).filter(|value| !value.is_empty()))
        };
        self.objects("Tag", tags.into_iter().map(|(key, value)| tag(key.as_ref(), value.as_ref())))
    }

    /// Whether it may be sent again although an earlier try may have worked. After any other write, look first.
    pub(super) fn is_repeatable(&self) -> bool {
        self.is_read() || (self.action == "CreateLoadBalancer" && self.params.get("ClientToken").is_some())
    }

    pub(super) fn is_read(&self) -> bool {
        ["Describe", "List", "Get"].iter().any(|verb| self.action.starts_with(verb))
    }

    /// Whether the API's reference puts a parameter in the query, and not in the form.
    pub(super) fn is_in_query(&self, name: &str) -> bool {
        match (self.product, self.action) {
            (Product::Ecs | Product::Vpc | Product::Slb, _)
            | (
                Product::Nlb,
                "GetJobStatus" | "GetLoadBalancerAttribute" | "ListAsynJobs" | "ListListeners" | "ListLoadBalancers",
            ) => true,
            (Product::Nlb, "ListServerGroups") => name.starts_with("Tag."),
            (Product::Nlb | Product::Eflo, _) => false,
        }
    }
}
