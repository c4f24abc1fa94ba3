//! Decides what one manifest calls for. Apart from evaluating `ignoreFields` beforehand, it is a pure function.

use anyhow::{Context as _, Result};
use serde_json::{Map, Value, json};

use crate::{
    ocm::{
        agent::work::{
            live::{Live, Sight},
            manifest,
            owner::Owner,
            rules::Evaluator,
        },
        api::work::{IgnoreFields, ObjectId, ServerSideApply, StrategyKind, UpdateStrategy},
        update::{self, Content, Difference},
    },
    runtime::digest::fingerprint,
};

/// With `ignoreFields`, the hash of the manifest that was last applied.
const SPEC_HASH: &str = "open-cluster-management.io/config-spec-hash";
const REPLICAS: &str = "spec.replicas";

pub struct Wanted<'a> {
    id: &'a ObjectId,
    /// As the work has it, which is what the Go agent hashes.
    original: Value,
    body: Value,
    strategy: Option<&'a UpdateStrategy>,
    pub owner: Owner<'a>,
    pub is_owned: bool,
    /// With `ignoreFields`, once evaluated: the manifest without them, and its hash.
    trimmed: Option<(Value, String)>,
}

/// A manifest that has been written, and how the object looked afterwards.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Delivered {
    content: u64,
    metadata: u64,
    is_owned: bool,
    /// The differences that the write left: the server's defaults, pruning and webhooks made them, so they are no drift.
    /// Unknown if an earlier run wrote it.
    accepted: Option<u64>,
}

#[derive(PartialEq)]
#[cfg_attr(test, derive(Debug))]
pub enum Plan {
    Nothing(Delivered),
    /// The work asks for something new.
    Deliver(Change),
    /// Someone else has changed the object.
    Repair(Repair),
}

#[derive(PartialEq)]
#[cfg_attr(test, derive(Debug))]
pub struct Repair {
    pub change: Change,
    pub fields: Vec<String>,
    pub tolerated: Option<Tolerated>,
}

/// A change that stands for as long as the Go agent would leave it, such as an autoscaler's replica count.
#[derive(PartialEq)]
#[cfg_attr(test, derive(Debug))]
pub struct Tolerated {
    /// Repairs whatever else has changed.
    pub rest: Option<Change>,
}

#[derive(PartialEq)]
#[cfg_attr(test, derive(Debug))]
pub enum Change {
    Create(Value),
    Replace(Value),
    /// Followed by `SetOwner` if need be.
    ServerSideApply(Value),
    SetOwner,
}

impl Change {
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Create(_) => "created",
            Self::Replace(_) => "updated",
            Self::ServerSideApply(_) => "applied",
            Self::SetOwner => "changed ownership",
        }
    }
}

impl<'a> Wanted<'a> {
    pub fn new(
        id: &'a ObjectId,
        mut body: Value,
        strategy: Option<&'a UpdateStrategy>,
        owner: Owner<'a>,
        is_owned: bool,
    ) -> Self {
        let mut wanted =
            Self { id, original: Value::Null, body: Value::Null, strategy, owner, is_owned, trimmed: None };
        if wanted.kind() == StrategyKind::ServerSideApply {
            strip_null_timestamps(&mut body);
        }
        if !wanted.ignored().is_empty() {
            wanted.original = body.clone();
            wanted.original["metadata"].as_object_mut().map(|metadata| metadata.remove("uid"));
        }
        wanted.body = manifest::sendable(body, id);
        wanted
    }

    pub fn body(&self) -> &Value {
        &self.body
    }

    pub fn kind(&self) -> StrategyKind {
        self.strategy.map_or(StrategyKind::Update, |strategy| strategy.kind)
    }

    pub fn server_side(&self) -> Option<&'a ServerSideApply> {
        self.strategy.filter(|strategy| strategy.kind == StrategyKind::ServerSideApply).map(|s| &s.server_side_apply)
    }

    pub fn is_read_only(&self) -> bool {
        self.kind() == StrategyKind::ReadOnly
    }

    /// Whether the write for an absent object is harmless to one that is there after all.
    pub fn may_write_unseen(&self) -> bool {
        self.ignored().is_empty()
    }

    fn ignored(&self) -> &'a [IgnoreFields] {
        self.server_side().map_or(&[], |options| &options.ignore_fields)
    }

    /// Evaluating `ignoreFields` may be slow, so it is left out while neither side has changed.
    pub fn needs_trimming(&self, delivered: Option<&Delivered>, sight: &Sight) -> bool {
        let is_settled = |delivered: &Delivered| {
            delivered.is_of(self) && sight.object().is_some_and(|live| delivered.accepted == Some(hash_seen(live)))
        };
        !self.ignored().is_empty() && self.trimmed.is_none() && !delivered.is_some_and(is_settled)
    }

    /// `applied` is the live object, if it is known to have had this manifest.
    pub async fn trim(&mut self, evaluator: &Evaluator, applied: Option<&Value>) -> Result<()> {
        let applied = applied.and_then(|live| live["metadata"]["annotations"][SPEC_HASH].as_str());
        let (trimmed, hash) = evaluator.without_ignored(&self.original, self.ignored(), applied).await?;
        self.trimmed = Some((manifest::sendable(trimmed, self.id), hash));
        Ok(())
    }

    fn fingerprints(&self) -> (u64, u64) {
        let content: Vec<_> =
            self.body.as_object().into_iter().flatten().filter(|(key, _)| *key != "metadata").collect();
        (fingerprint((content, self.kind(), self.server_side())), fingerprint(&self.body["metadata"]))
    }

    /// Where `live` is not as this manifest would have it, ownership apart.
    fn differences(&self, seen: &Live) -> Result<Vec<Difference>> {
        let live = &seen.object;
        Ok(match self.kind() {
            StrategyKind::Update => {
                let updated = replacement(&self.body, seen, Content::Unchanged)?;
                // Queue controllers add to a Job before it starts, and after that the server refuses to take it back.
                let theirs = seen.writers.set_by_others.iter().filter(|_| update::kind_of(live) != ("batch", "Job"));
                let added = theirs.filter_map(|pointer| update::added_at(pointer, live, &updated));
                update::drift(&updated, live).into_iter().chain(added).collect()
            }
            StrategyKind::ServerSideApply if self.ignored().is_empty() => {
                let mut wanted = update::with_folded_strings(&self.body).unwrap_or_else(|_| self.body.clone());
                // The agent's own reference stands beside any that the manifest has.
                wanted["metadata"].as_object_mut().map(|metadata| metadata.remove("ownerReferences"));
                update::missing_from(live, &wanted)
            }
            _ => Vec::new(),
        })
    }

    fn view(&self, live: &Value, differences: &[Difference]) -> u64 {
        if self.ignored().is_empty() { fingerprint(differences) } else { hash_seen(live) }
    }

    /// The write that makes the object as `body` says, if it is not so already.
    fn change(&self, body: &Value, live: Option<&Live>, content: Content) -> Result<Option<Change>> {
        let set_owner = live.filter(|live| self.owner.owns(&live.object) != self.is_owned).map(|_| Change::SetOwner);
        Ok(match (self.kind(), live) {
            (StrategyKind::ServerSideApply, _) if self.ignored().is_empty() => {
                Some(Change::ServerSideApply(body.clone()))
            }
            (StrategyKind::ServerSideApply, _) => {
                let (trimmed, hash) = self.trimmed.as_ref().context("ignoreFields were not evaluated")?;
                if live.is_some_and(|live| live.object["metadata"]["annotations"][SPEC_HASH] == *hash) {
                    return Ok(set_owner);
                }
                let mut object = if live.is_some() { trimmed } else { body }.clone();
                // As with the Go agent, an ignored annotation is left out even of a new object.
                let kept: Option<Map<_, _>> = serde_json::from_value(trimmed["metadata"]["annotations"].clone())
                    .ok()
                    .context("metadata.annotations must be a map")?;
                let mut annotations = kept.unwrap_or_default();
                annotations.insert(SPEC_HASH.into(), json!(hash));
                let metadata = object.get_mut("metadata").and_then(Value::as_object_mut);
                metadata
                    .context("ignoreFields must not name metadata")?
                    .insert("annotations".into(), annotations.into());
                Some(Change::ServerSideApply(object))
            }
            (kind @ (StrategyKind::Update | StrategyKind::CreateOnly), None) => {
                let is_verbatim = kind == StrategyKind::CreateOnly;
                let mut object =
                    if is_verbatim { update::without_removals(body.clone()) } else { update::created(body)? };
                object["metadata"].as_object_mut().map(|metadata| metadata.remove("ownerReferences"));
                self.owner.set(&mut object, self.is_owned);
                Some(Change::Create(object))
            }
            (StrategyKind::Update, Some(live)) => {
                let mut object = replacement(body, live, content)?;
                self.owner.set(&mut object, self.is_owned);
                (!but_status(&object).eq(but_status(&live.object))).then_some(Change::Replace(object))
            }
            (StrategyKind::CreateOnly, Some(_)) => set_owner,
            (StrategyKind::ReadOnly, _) => None,
        })
    }
}

impl Delivered {
    pub fn presumed(wanted: &Wanted<'_>) -> Self {
        let (content, metadata) = wanted.fingerprints();
        Self { content, metadata, is_owned: wanted.is_owned, accepted: None }
    }

    pub fn of(wanted: &Wanted<'_>, written: &Sight) -> Result<Self> {
        let view = |live: &Live| Ok::<_, anyhow::Error>(wanted.view(&live.object, &wanted.differences(live)?));
        Ok(Self { accepted: written.live().map(view).transpose()?, ..Self::presumed(wanted) })
    }

    pub fn is_presumed(&self) -> bool {
        self.accepted.is_none()
    }

    pub fn is_of(&self, wanted: &Wanted<'_>) -> bool {
        (self.content, self.metadata) == wanted.fingerprints()
    }
}

pub fn plan(wanted: &Wanted<'_>, delivered: Option<&Delivered>, sight: &Sight) -> Result<Plan> {
    let Some(delivered) = delivered.filter(|delivered| delivered.is_of(wanted)) else {
        let is_known = delivered.is_some_and(|delivered| delivered.content == wanted.fingerprints().0);
        return Ok(
            match wanted.change(&wanted.body, sight.live(), if is_known { Content::Unchanged } else { Content::New })? {
                Some(change) => Plan::Deliver(change),
                None => Plan::Nothing(Delivered::of(wanted, sight)?),
            },
        );
    };
    let live = match sight {
        Sight::Present(live) => live,
        Sight::Absent { was_finished } => {
            let is_done = *was_finished && matches!(update::kind_of(&wanted.body), ("batch", "Job") | ("", "Pod"));
            let change = wanted.change(&wanted.body, None, Content::Unchanged)?.context("nothing can create it")?;
            return Ok(Plan::Repair(Repair {
                change,
                fields: Vec::new(),
                tolerated: is_done.then_some(Tolerated { rest: None }),
            }));
        }
    };

    let has_right_owner = wanted.owner.owns(&live.object) == wanted.is_owned;
    let differences = wanted.differences(live)?;
    let view = wanted.view(&live.object, &differences);
    let is_as_left = match delivered.accepted {
        Some(accepted) => accepted == view || (differences.is_empty() && wanted.ignored().is_empty()),
        None => differences.iter().all(|difference| difference.is_cosmetic) && wanted.ignored().is_empty(),
    };
    let change = match (is_as_left, has_right_owner) {
        (true, true) => None,
        (true, false) => Some(Change::SetOwner),
        (false, _) => wanted.change(&wanted.body, Some(live), Content::Unchanged)?,
    };
    let Some(change) = change else {
        return Ok(Plan::Nothing(Delivered { accepted: Some(view), is_owned: wanted.is_owned, ..*delivered }));
    };

    if !has_right_owner && delivered.is_owned != wanted.is_owned {
        return Ok(Plan::Deliver(change));
    }

    let real = differences.iter().filter(|difference| !difference.is_cosmetic && !is_as_left);
    let mut fields: Vec<_> = real.map(|difference| difference.path.clone()).collect();
    fields.extend((!has_right_owner).then(|| "metadata.ownerReferences".into()));
    fields.sort();
    fields.dedup();
    let tolerated = if is_as_left { None } else { tolerated(wanted, delivered, live, &differences)? };
    Ok(Plan::Repair(Repair { change, fields, tolerated }))
}

/// Finds an autoscaler's replica count, and fields that another writer has added.
fn tolerated(
    wanted: &Wanted<'_>,
    delivered: &Delivered,
    live: &Live,
    differences: &[Difference],
) -> Result<Option<Tolerated>> {
    let is_scaling = |found: &Difference| live.writers.is_scaled && found.path == REPLICAS;
    let (spared, others): (Vec<_>, Vec<_>) =
        differences.iter().partition(|found| is_scaling(found) || found.is_addition);
    let is_all = others.iter().all(|found| found.is_cosmetic) || delivered.accepted == Some(fingerprint(&others));
    if !spared.is_empty() && is_all {
        let has_right_owner = wanted.owner.owns(&live.object) == wanted.is_owned;
        return Ok(Some(Tolerated { rest: (!has_right_owner).then_some(Change::SetOwner) }));
    }
    let mut scaled = wanted.body.clone();
    let Some(replicas) = scaled.pointer_mut("/spec/replicas").filter(|_| spared.into_iter().any(is_scaling)) else {
        return Ok(None);
    };
    replicas.clone_from(&live.object["spec"]["replicas"]);
    Ok(Some(Tolerated { rest: wanted.change(&scaled, Some(live), Content::Unchanged)? }))
}

/// What the `Update` strategy puts in place of `live`, ownership apart.
fn replacement(body: &Value, live: &Live, content: Content) -> Result<Value> {
    let mut object = update::updated(body, &live.object, content)?;
    if live.writers.is_scaled {
        // A manifest that leaves the count out leaves it to the autoscaler.
        update::carry(&mut object, &live.object, &["spec", "replicas"]);
    }
    Ok(object)
}

fn but_status(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten().filter(|(key, _)| *key != "status")
}

fn hash_seen(live: &Value) -> u64 {
    fingerprint(&live["metadata"]["annotations"][SPEC_HASH])
}

/// Go's own serialiser writes these, and as null they would make every apply a change.
fn strip_null_timestamps(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
                metadata.retain(|key, value| key != "creationTimestamp" || !value.is_null());
            }
            fields.values_mut().for_each(strip_null_timestamps);
        }
        Value::Array(items) => items.iter_mut().for_each(strip_null_timestamps),
        _ => {}
    }
}

#[cfg(test)]
mod tests;
