//! Tags, which SLB and NLB change and list by the same three actions.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Account;
use super::paging::Paging;
use crate::alibaba::params::{Outcome, Params, among, invalid, not_found, require};

const MOST: usize = 20;
const PAGING: Paging = Paging { size_parameter: "MaxResults", default: 20, most: 50, clamps: false };

#[derive(Clone, Debug, Default)]
pub struct Tags(pub BTreeMap<String, String>);

impl Tags {
    /// From `Tag.N`, or from SLB's older `Tags`.
    pub fn given(params: &Params) -> Outcome<Self> {
        let mut tags = BTreeMap::new();
        for tag in params.objects("Tag", MOST)? {
            tags.insert(tag.required("Key")?.to_owned(), tag.text("Value"));
        }
        for tag in params.json_list("Tags", MOST)?.iter().map(Params::flatten) {
            tags.insert(tag.required("TagKey")?.to_owned(), tag.text("TagValue"));
        }
        let fits = tags.iter().all(|(key, value)| key.chars().count() <= 128 && value.chars().count() <= 128);
        require(fits, "InvalidTagKey.Malformed", "A tag's key and value may have 128 characters each.")?;
        Ok(Self(tags))
    }

    /// A filter without a value asks only for the key.
    fn has(&self, (key, value): (&String, &String)) -> bool {
        self.0.get(key).is_some_and(|own| value.is_empty() || own == value)
    }

    pub fn has_any(&self, filter: &Self) -> bool {
        filter.0.is_empty() || filter.0.iter().any(|tag| self.has(tag))
    }

    pub fn has_all(&self, filter: &Self) -> bool {
        filter.0.iter().all(|tag| self.has(tag))
    }

    /// Replies disagree on whether the fields are `Key` and `Value`, or have the prefix `Tag`.
    pub fn describe(&self, prefix: &str) -> Value {
        self.0
            .iter()
            .map(|(key, value)| json!({format!("{prefix}Key"): key, format!("{prefix}Value"): value}))
            .collect()
    }
}

impl Account {
    /// The tags of every resource of the call's `ResourceType`, by id.
    fn taggable(&mut self, product: &str, params: &Params) -> Outcome<BTreeMap<&str, &mut Tags>> {
        Ok(match (product, params.required("ResourceType")?) {
            ("slb", "instance") => self.clbs.iter_mut().map(|(id, clb)| (&**id, &mut clb.tags)).collect(),
            ("nlb", "loadbalancer") => self.nlb.balancers.iter_mut().map(|(id, nlb)| (&**id, &mut nlb.tags)).collect(),
            ("nlb", "servergroup") => self.nlb.groups.iter_mut().map(|(id, group)| (&**id, &mut group.tags)).collect(),
            _ => return Err(invalid("ResourceType", "this product has no such resources")),
        })
    }

    fn tag_targets(&mut self, product: &str, params: &Params) -> Outcome<Vec<&mut Tags>> {
        let mut taggable = self.taggable(product, params)?;
        let ids = params.required_list("ResourceId", MOST)?.into_iter();
        ids.map(|id| taggable.remove(id).ok_or_else(|| not_found("InvalidResourceId.NotFound", "ResourceId"))).collect()
    }

    pub(super) fn tag_resources(&mut self, product: &str, params: &Params) -> Outcome {
        let given = Tags::given(params)?;
        params.required("Tag.1.Key")?;
        self.refuse_system_tags(given.0.keys().map(String::as_str))?;
        for tags in self.tag_targets(product, params)? {
            let added = given.0.keys().filter(|key| !tags.0.contains_key(*key)).count();
            require(tags.0.len() + added <= MOST, "QuotaExceed.TagsPerResource", "A resource may have 20 tags.")?;
            tags.0.extend(given.0.clone());
        }
        Ok(json!({}))
    }

    pub(super) fn untag_resources(&mut self, product: &str, params: &Params) -> Outcome {
        let keys = params.required_list("TagKey", MOST)?;
        self.refuse_system_tags(keys.iter().copied())?;
        for tags in self.tag_targets(product, params)? {
            tags.0.retain(|key, _| !keys.contains(&key.as_str()));
        }
        Ok(json!({}))
    }

    pub(super) fn list_tag_resources(&mut self, product: &str, params: &Params) -> Outcome {
        let (ids, filter, kind) = (params.list("ResourceId", MOST)?, Tags::given(params)?, params.text("ResourceType"));
        require(!ids.is_empty() || !filter.0.is_empty(), "MissingParameter", "Give ResourceId or Tag.")?;
        let taggable = self.taggable(product, params)?;
        let found = taggable.iter().filter(|(id, tags)| among(&ids, id) && tags.has_all(&filter));
        let rows = found.flat_map(|(id, tags)| tags.0.iter().map(move |tag| (format!("{id} {}", tag.0), (id, tag))));
        let (paging, path) = match product {
            "slb" => (Paging { default: 50, ..PAGING }, &["TagResources", "TagResource"][..]),
            _ => (PAGING, &["TagResources"][..]),
        };
        Ok(paging.by_token(params, rows)?.reply(
            path,
            |(id, (key, value))| json!({"ResourceId": id, "ResourceType": kind, "TagKey": key, "TagValue": value}),
        ))
    }

    /// The console may set them, standing in for the cloud's own services.
    fn refuse_system_tags<'a>(&self, mut keys: impl Iterator<Item = &'a str>) -> Outcome<()> {
        let is_allowed =
            self.console.is_some() || !keys.any(|key| key.starts_with("acs:") || key.starts_with("aliyun"));
        require(is_allowed, "InvalidTagKey.Malformed", "A tag key may not start with acs: or aliyun.")
    }
}
