//! A StorageClass.

use k8s_openapi::api::storage::v1::StorageClass;
use serde::Deserialize;

use crate::runtime::{client::Resource, object::Meta};

pub const CLASSES: Resource = Resource::of::<StorageClass>();

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Class {
    pub metadata: Meta,
    pub provisioner: String,
    pub allow_volume_expansion: bool,
    volume_binding_mode: String,
}

impl Class {
    pub fn waits_for_a_pod(&self) -> bool {
        self.volume_binding_mode == "WaitForFirstConsumer"
    }
}
