//! One write, and the order of many.

use serde::Serialize;
use serde_json::Value;

use crate::{
    cloud::gce::api::Link,
    plan::{self, Change},
};

/// A logged change names no more instances than this.
const NAMED_IN_A_CHANGE: usize = 10;

#[derive(Debug)]
pub struct Step {
    pub link: Link,
    pub write: Write,
    pub change: Change,
}

#[derive(Debug)]
pub enum Write {
    Insert(Value),
    Patch(Value),
    /// A PUT of the whole resource.
    Update(Value),
    Delete,
    /// A delete that nothing waits for, so that "in use" is no failure.
    Release,
    Add(Vec<Link>),
    Remove(Vec<Link>),
}

impl Step {
    pub fn insert(link: Link, resource: &impl Serialize) -> Self {
        let body = json(resource);
        let change = with_differences(Change::create(noun(&link), title(&link)), &Value::Null, &body);
        Self { link, write: Write::Insert(body), change }
    }

    pub fn update(link: Link, old: &impl Serialize, new: &impl Serialize) -> Self {
        let body = json(new);
        let change = with_differences(Change::update(noun(&link), title(&link)), &json(old), &body);
        Self { link, write: Write::Update(body), change }
    }

    /// A patch leaves what it does not name, so the text and lists that only `old` has are sent empty.
    pub fn patch(link: Link, old: &impl Serialize, new: &impl Serialize) -> Self {
        let (old, mut body) = (json(old), json(new));
        let change = with_differences(Change::update(noun(&link), title(&link)), &old, &body);
        for (key, value) in old.as_object().into_iter().flatten() {
            if body.get(key).is_none() {
                body[key] = if value.is_array() { Value::Array(Vec::new()) } else { "".into() };
            }
        }
        Self { link, write: Write::Patch(body), change }
    }

    pub fn delete(link: Link) -> Self {
        let change = Change::delete(noun(&link), title(&link));
        let change = if link.kind() == "forwardingRules" { change.interrupting() } else { change };
        Self { link, write: Write::Delete, change }
    }

    pub fn release(link: Link) -> Self {
        Self { write: Write::Release, ..Self::delete(link) }
    }

    pub fn add(link: Link, instances: Vec<Link>) -> Self {
        let change = Change::update(noun(&link), title(&link)).adding("instances", listed(&instances, Link::name));
        Self { link, write: Write::Add(instances), change }
    }

    pub fn remove(link: Link, instances: Vec<Link>) -> Self {
        let change = Change::update(noun(&link), title(&link)).removing("instances", listed(&instances, Link::name));
        Self { link, write: Write::Remove(instances), change }
    }
}

/// The steps of one stage run at the same time, once all of the stage before are done. No stage is empty.
#[derive(Debug, Default)]
pub struct Stages(Vec<Vec<Step>>);

impl Stages {
    pub fn of(steps: impl IntoIterator<Item = Step>) -> Self {
        let mut stages = Self::default();
        stages.then(steps);
        stages
    }

    pub fn then(&mut self, steps: impl IntoIterator<Item = Step>) {
        let steps: Vec<_> = steps.into_iter().collect();
        if !steps.is_empty() {
            self.0.push(steps);
        }
    }

    pub fn append(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    /// Starts `others` together with the last stage so far.
    pub fn beside_last(&mut self, others: Self) {
        let mut others = others.0.into_iter();
        if let Some(last) = self.0.last_mut() {
            last.extend(others.next().into_iter().flatten());
        }
        self.0.extend(others);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &[Step]> {
        self.0.iter().map(Vec::as_slice)
    }
}

fn json(resource: &impl Serialize) -> Value {
    serde_json::to_value(resource).expect("resources have text for keys")
}

pub fn noun(link: &Link) -> &'static str {
    match link.kind() {
        "addresses" => "address",
        "backendServices" => "backend service",
        "firewalls" => "firewall",
        "forwardingRules" => "forwarding rule",
        "healthChecks" => "health check",
        "httpHealthChecks" => "legacy health check",
        "instanceGroups" => "instance group",
        "targetPools" => "target pool",
        _ => "resource",
    }
}

fn title(link: &Link) -> String {
    link.zone().map_or_else(|| link.name().into(), |zone| format!("{zone}/{}", link.name()))
}

fn with_differences(change: Change, old: &Value, new: &Value) -> Change {
    let keys = [old, new].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
    let keys: std::collections::BTreeSet<_> =
        keys.filter(|key| *key != "name" && old.get(key) != new.get(key)).collect();
    keys.into_iter().fold(change, |change, key| change.field(key, old.get(key).map(brief), new.get(key).map(brief)))
}

fn brief(value: &Value) -> String {
    match value {
        Value::String(link) if link.starts_with("projects/") => title(&link.clone().into()),
        Value::String(text) => text.clone(),
        Value::Array(items) => listed(items, brief),
        Value::Object(backend) if let Some(Value::String(group)) = backend.get("group") => title(&group.clone().into()),
        other => other.to_string(),
    }
}

fn listed<'a, T, Name: ToString>(items: &'a [T], name: impl Fn(&'a T) -> Name) -> String {
    plan::listed(items.iter().map(name), ",", NAMED_IN_A_CHANGE)
}
