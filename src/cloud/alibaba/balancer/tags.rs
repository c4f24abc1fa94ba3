//! The tags that say whose a load balancer is, and the user's additional ones.

use std::collections::BTreeMap;

/// Its value is the Service's default name.
pub const OWNER: &str = "kubernetes.do.not.delete";
pub const CLUSTER: &str = "ack.aliyun.com";
pub const REUSED: &str = "kubernetes.reused.by.user";
/// In one call.
pub const MOST: usize = 20;

pub type Tags = BTreeMap<String, String>;

/// Reads `k=v,k2=,k3`. As in the Go program, a value ends at a second `=`.
pub fn parse(list: &str) -> Tags {
    let pairs = list.split(',').filter_map(|pair| {
        let mut parts = pair.trim().split('=');
        Some((parts.next().filter(|key| !key.is_empty())?.to_owned(), parts.next().unwrap_or_default().to_owned()))
    });
    pairs.collect()
}

/// Whether a cluster made the resource, which a Service may then not reuse.
pub fn mark_a_cluster(tags: &Tags) -> bool {
    tags.contains_key(OWNER) || tags.contains_key(CLUSTER)
}

/// Whether a load balancer with the default name `name` has passed to others. One that was preserved keeps its name.
pub fn mark_another(tags: &Tags, name: &str) -> bool {
    tags.contains_key(REUSED) || tags.get(OWNER).is_some_and(|owner| owner != name)
}

/// The tags to set and the keys to remove. Without any additional tag, nothing changes.
pub fn diff(additional: &Tags, live: &Tags) -> (Tags, Vec<String>) {
    let is_free =
        |key: &str| !additional.is_empty() && ![OWNER, CLUSTER, REUSED].contains(&key) && !key.starts_with("acs:");
    let set = additional.iter().filter(|(key, value)| is_free(key) && live.get(*key) != Some(value));
    let unset = live.keys().filter(|key| is_free(key) && !additional.contains_key(*key));
    (set.map(|(key, value)| (key.clone(), value.clone())).collect(), unset.cloned().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn additional_tags_replace_all_but_the_reserved_ones() {
        let live = parse("kubernetes.do.not.delete=a1, acs:rm=x,old=1,same=1,other=1");
        let asked = parse("same=1,other=2,bare,,kubernetes.do.not.delete=stolen");
        assert_eq!(diff(&asked, &live), (parse("other=2,bare="), vec!["old".to_owned()]));
        assert_eq!(diff(&parse(" "), &live), (Tags::new(), vec![]));
    }
}
