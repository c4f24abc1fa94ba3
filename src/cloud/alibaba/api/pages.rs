//! Listings. One counts only if every page arrived: a short one would read as "absent", and get things deleted.

use std::collections::HashMap;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{Api, Call, Error, Product, parse};

const MAX_PAGES: usize = 1000;
const PAGE_SIZE: usize = 100;

impl Api {
    /// Follows `NextToken`. `path` leads to the items, as in `Instances.Instance`. Pages hold 100 unless `call` has
    /// a `MaxResults` or `MaxResult` of its own.
    pub async fn pages<T: DeserializeOwned>(&self, mut call: Call, path: &str) -> Result<Vec<T>, Error> {
        if call.params.get("MaxResults").or(call.params.get("MaxResult")).is_none() {
            call = call.set("MaxResults", PAGE_SIZE);
        }
        let (mut all, mut promised) = (Vec::new(), None::<usize>);
        for _ in 0..MAX_PAGES {
            let Page { items, next, total } = self.page(&call, path).await?;
            all.extend(items);
            promised = promised.into_iter().chain(total).min();
            let Some(next) = next else {
                // ECS calls its count meaningless under this kind of paging, so only "some, yet none" is held against it.
                let promised =
                    promised.map_or(0, |count| if call.product == Product::Ecs { count.min(1) } else { count });
                return if all.len() < promised { Err(incomplete(&call)) } else { Ok(all) };
            };
            if call.params.get("NextToken") == Some(&next) {
                break;
            }
            call = call.set("NextToken", next);
        }
        Err(incomplete(&call))
    }

    /// Counts up `PageNumber`. A delete between two pages would hide an item, so the total must not fall.
    pub async fn numbered_pages<T: DeserializeOwned>(&self, call: Call, path: &str) -> Result<Vec<T>, Error> {
        let (mut all, mut promised) = (Vec::new(), 0);
        for number in 1..=MAX_PAGES {
            let size = call.params.get("PageSize").and_then(|size| size.parse().ok()).unwrap_or(PAGE_SIZE);
            let call = call.clone().set("PageSize", size).set("PageNumber", number);
            let Page { items, total, .. } = self.page(&call, path).await?;
            // The SDKs make the count optional, and a first page with room to spare needs none.
            let total = total.or((number == 1 && items.len() < size).then_some(items.len()));
            let Some(total) = total.filter(|total| *total >= promised) else { break };
            let is_empty = items.is_empty();
            all.extend(items);
            promised = total;
            if all.len() >= total {
                return Ok(all);
            } else if is_empty {
                break;
            }
        }
        Err(incomplete(&call))
    }

    /// For a listing that has no pages.
    pub async fn items<T: DeserializeOwned>(&self, call: &Call, path: &str) -> Result<Vec<T>, Error> {
        self.page(call, path).await.map(|page| page.items)
    }

    async fn page<T: DeserializeOwned>(&self, call: &Call, path: &str) -> Result<Page<T>, Error> {
        Page::read(&self.send(call).await?, path).map_err(|problem| Error::unanswered(call.action, problem))
    }
}

fn incomplete(call: &Call) -> Error {
    Error::unanswered(call.action, "the listing is incomplete")
}

struct Page<T> {
    items: Vec<T>,
    next: Option<String>,
    total: Option<usize>,
}

type Fields<'a> = HashMap<String, &'a RawValue>;

impl<T: DeserializeOwned> Page<T> {
    fn read(reply: &[u8], path: &str) -> Result<Self, String> {
        let unreadable = |error: serde_json::Error| format!("unreadable reply: {error}");
        let top: Fields<'_> = serde_json::from_slice(reply).map_err(unreadable)?;
        let next = top.get("NextToken").and_then(|raw| serde_json::from_str::<String>(raw.get()).ok());
        // Some actions give the count as text.
        let total = top.get("TotalCount").and_then(|raw| raw.get().trim_matches('"').parse().ok());
        let mut steps = path.split('.');
        let first = steps.next().and_then(|name| top.get(name).copied());
        let list = steps.fold(first, |raw, name| serde_json::from_str::<Fields<'_>>(raw?.get()).ok()?.remove(name));
        let items = match list {
            Some(raw) => parse::<Option<_>>(raw.get().as_bytes())?.unwrap_or_default(),
            None if total == Some(0) => Vec::new(),
            None => return Err(format!("the reply lacks {path}")),
        };
        Ok(Self { items, next: next.filter(|token| !token.is_empty()), total })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_list_is_empty_only_if_the_count_says_so() {
        for (reply, items) in [
            (r#"{"A":{"B":[1,2]},"TotalCount":"2"}"#, Some(vec![1, 2])),
            (r#"{"A":{"B":[]}}"#, Some(vec![])),
            (r#"{"TotalCount":0}"#, Some(vec![])),
            (r#"{"A":{"B":null}}"#, Some(vec![])),
            (r#"{"TotalCount":3}"#, None),
            (r#"{"A":{}}"#, None),
            ("{}", None),
            ("<html>", None),
        ] {
            assert_eq!(Page::<u8>::read(reply.as_bytes(), "A.B").ok().map(|page| page.items), items, "{reply}");
        }
    }
}
