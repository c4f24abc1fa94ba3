//! The workload's pod, and the Secrets and ConfigMaps that it names.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, str::FromStr};

use anyhow::{Context as _, Result, bail, ensure};
use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use serde_json::Value;

use crate::runtime::{
    client::{Client, Resource},
    object::items,
};

pub struct Reference {
    resource: Resource,
    pub namespace: String,
    name: String,
}

impl FromStr for Reference {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts: Vec<_> = text.split('/').collect();
        let [kind, namespace, name] = parts[..] else { bail!("write KIND/NAMESPACE/NAME, not {text:?}") };
        ensure!(!namespace.is_empty() && !name.is_empty(), "write KIND/NAMESPACE/NAME, not {text:?}");
        let (group, plural) = match kind.to_ascii_lowercase().trim_end_matches(".apps") {
            "deployment" | "deployments" | "deploy" => ("apps", "deployments"),
            "daemonset" | "daemonsets" | "ds" => ("apps", "daemonsets"),
            "statefulset" | "statefulsets" | "sts" => ("apps", "statefulsets"),
            "job" | "jobs" => ("batch", "jobs"),
            "pod" | "pods" | "po" => ("", "pods"),
            _ => bail!("the kind must be deployment, daemonset, statefulset, job or pod, not {kind:?}"),
        };
        Ok(Self { resource: Resource::new(group, "v1", plural), namespace: namespace.into(), name: name.into() })
    }
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Store {
    Secret,
    ConfigMap,
}

pub type Data = Rc<BTreeMap<String, Vec<u8>>>;

pub struct Pod {
    client: Client,
    /// A Pod, or a template with its namespace filled in.
    pub object: Value,
    read: RefCell<BTreeMap<(Store, String), Option<Data>>>,
}

impl Pod {
    pub async fn read(client: Client, Reference { resource, namespace, name }: &Reference) -> Result<Self> {
        let mut object: Value = client.get(&resource.object(namespace, name)).await?.parse()?;
        if let Some(template) = object.pointer_mut("/spec/template") {
            object = template.take();
        }
        ensure!(
            object["spec"].is_object() && (object["metadata"].is_object() || object["metadata"].is_null()),
            "it has no pod"
        );
        object["metadata"]["namespace"] = namespace.as_str().into();
        if text(&object["spec"]["serviceAccountName"]).is_empty() {
            object["spec"]["serviceAccountName"] = "default".into();
        }
        Ok(Self { client, object, read: RefCell::default() })
    }

    pub fn account(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace(), text(&self.object["spec"]["serviceAccountName"]))
    }

    fn namespace(&self) -> &str {
        text(&self.object["metadata"]["namespace"])
    }

    /// The one that is named, else the only one, else the only one that `runs_a_role`.
    pub fn container(&self, name: Option<&str>, runs_a_role: impl Fn(&Value) -> bool) -> Result<&Value> {
        let all = items(&self.object["spec"]["containers"]).as_slice();
        let is_meant = |container: &&Value| match name {
            Some(name) => container["name"] == name,
            None => all.len() == 1 || runs_a_role(container),
        };
        if let [only] = all.iter().filter(is_meant).collect::<Vec<_>>()[..] {
            return Ok(only);
        }
        let names: Vec<_> = all.iter().map(|container| text(&container["name"])).collect();
        bail!("pass --container with one of its containers: {}", names.join(", "))
    }

    /// What a reference in the pod's spec leads to. It is empty only if it is optional and not there.
    pub async fn data(&self, store: Store, reference: &Value) -> Result<Data> {
        let name = text(reference.get("secretName").unwrap_or(&reference["name"]));
        let what = format!("{store:?} {}/{name}", self.namespace());
        let known = self.read.borrow().get(&(store, name.to_owned())).cloned();
        let found = match known {
            Some(found) => found,
            None => self.fetch(store, name).await.with_context(|| format!("read {what}"))?,
        };
        self.read.borrow_mut().insert((store, name.to_owned()), found.clone());
        found.or_else(|| is_optional(reference).then(Data::default)).with_context(|| format!("there is no {what}"))
    }

    async fn fetch(&self, store: Store, name: &str) -> Result<Option<Data>> {
        let (plural, plain, encoded) = match store {
            Store::Secret => ("secrets", "", "data"),
            Store::ConfigMap => ("configmaps", "data", "binaryData"),
        };
        let path = Resource::new("", "v1", plural).object(self.namespace(), name);
        let Some(reply) = self.client.find(&path).await? else { return Ok(None) };
        let object: Value = reply.parse()?;
        let entries = |field: &str| object[field].as_object().into_iter().flatten();
        let plain = entries(plain).map(|(key, value)| Some((key.clone(), text(value).into())));
        let encoded = entries(encoded).map(|(key, value)| Some((key.clone(), BASE64.decode(text(value)).ok()?)));
        Ok(Some(Rc::new(plain.chain(encoded).collect::<Option<_>>().context("a value is not base64")?)))
    }
}

pub fn is_optional(reference: &Value) -> bool {
    reference["optional"] == true
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
