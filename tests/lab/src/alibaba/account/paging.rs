//! Pages, by token and by number.

use serde_json::{Value, json};

use crate::alibaba::params::{Outcome, Params, invalid};

#[derive(Clone, Copy)]
pub struct Paging {
    pub size_parameter: &'static str,
    pub default: usize,
    pub most: usize,
    /// ECS and VPC lower a size that is too large; SLB and NLB refuse it.
    pub clamps: bool,
}

pub struct Page<T> {
    pub items: Vec<T>,
    frame: Value,
}

impl Paging {
    fn size(self, params: &Params) -> Outcome<usize> {
        let size = params.get(self.size_parameter).map_or(Some(self.default), |size| size.parse().ok());
        let size = size.filter(|&size| size > 0 && (self.clamps || size <= self.most));
        let problem = || invalid(self.size_parameter, format!("it must be from 1 to {}", self.most));
        Ok(size.ok_or_else(problem)?.min(self.most))
    }

    /// A token stands for the last key given out, so a change between two pages hides nothing that stayed.
    pub fn by_token<T>(self, params: &Params, items: impl IntoIterator<Item = (String, T)>) -> Outcome<Page<T>> {
        let size = self.size(params)?;
        let last = hex::decode(params.text("NextToken")).map_err(|_| invalid("NextToken", "it is unknown"))?;
        let mut items: Vec<_> = items.into_iter().collect();
        let total = items.len();
        items.retain(|(key, _)| key.as_bytes() > last.as_slice());
        items.sort_by(|a, b| a.0.cmp(&b.0));
        let next = if items.len() > size { hex::encode(&items[size - 1].0) } else { String::new() };
        let items = items.into_iter().take(size).map(|(_, item)| item).collect();
        Ok(Page { items, frame: json!({"TotalCount": total, "MaxResults": size, "NextToken": next}) })
    }

    pub fn by_number<T>(self, params: &Params, items: impl IntoIterator<Item = T>) -> Outcome<Page<T>> {
        let size = self.size(params)?;
        let number = usize::try_from(params.number("PageNumber", 1..=100_000)?.unwrap_or(1)).unwrap_or(1);
        let items: Vec<_> = items.into_iter().collect();
        let frame = json!({"TotalCount": items.len(), "PageSize": size, "PageNumber": number});
        Ok(Page { items: items.into_iter().skip((number - 1) * size).take(size).collect(), frame })
    }
}

impl<T> Page<T> {
    /// The reply, with the list under the fields that `path` names.
    pub fn reply(self, path: &[&str], describe: impl FnMut(T) -> Value) -> Value {
        let mut reply = self.frame;
        *path.iter().fold(&mut reply, |parent, field| &mut parent[*field]) =
            self.items.into_iter().map(describe).collect();
        reply
    }
}
