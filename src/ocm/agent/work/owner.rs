//! Ownership is an owner reference to the AppliedManifestWork, and nothing else.

use serde_json::{Value, json};

use crate::{
    ocm::api::work::{API_VERSION, APPLIED_WORK_KIND},
    runtime::{
        client::{Client, Error, Path, Reply},
        object::Meta,
    },
};

#[derive(Clone, Copy)]
pub struct Owner<'a>(pub &'a Meta);

impl Owner<'_> {
    pub fn owns(self, object: &Value) -> bool {
        references(object).any(|reference| self.is(reference))
    }

    /// Whether another work owns it too.
    pub fn shares(self, object: &Value) -> bool {
        references(object).any(|reference| reference["kind"] == APPLIED_WORK_KIND && !self.is(reference))
    }

    /// Adds or removes this owner, and leaves the others.
    pub fn set(self, object: &mut Value, is_owned: bool) {
        if self.owns(object) == is_owned {
            return;
        }
        let Meta { name, uid, .. } = self.0;
        let ours = json!({ "apiVersion": API_VERSION, "kind": APPLIED_WORK_KIND, "name": name, "uid": uid });
        // One with this name and another uid is to a record that was deleted. It would pass for a second owner.
        let is_stale =
            |reference: &Value| is_owned && reference["kind"] == APPLIED_WORK_KIND && reference["name"] == *name;
        let others = references(object).filter(|reference| !self.is(reference) && !is_stale(reference)).cloned();
        object["metadata"]["ownerReferences"] = others.chain(is_owned.then_some(ours)).collect();
    }

    /// Writes [`Self::set`] to the very version that `live` is.
    pub async fn write(self, client: &Client, path: &Path, live: &Value, is_owned: bool) -> Result<Reply, Error> {
        let mut object = live.clone();
        self.set(&mut object, is_owned);
        let metadata = &object["metadata"];
        let patch = json!({ "metadata": {
            "uid": metadata["uid"],
            "resourceVersion": metadata["resourceVersion"],
            "ownerReferences": metadata["ownerReferences"],
        }});
        match client.merge(path, &patch).await {
            // The stock role may update CRDs, but not patch them.
            Err(error) if error.is_forbidden() => client.replace(path, &object).await,
            other => other,
        }
    }

    fn is(self, reference: &Value) -> bool {
        reference["uid"] == self.0.uid
    }
}

fn references(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["ownerReferences"].as_array().into_iter().flatten()
}
