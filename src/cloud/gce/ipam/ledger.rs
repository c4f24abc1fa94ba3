//! Hands out ranges from the pools, and never the same one to two Nodes.

use std::{collections::BTreeMap, sync::Arc};

use ipnet::IpNet;
use parking_lot::Mutex;

use super::{Settings, pool::Pool};
use crate::cloud::node::Node;

/// By UID, until the Node shows ranges or is gone: a write that seemed to fail may have worked. It is one for the
/// process, since tenants' allocators may cut from the same range.
static PROMISED: Mutex<BTreeMap<Box<str>, Vec<IpNet>>> = Mutex::new(BTreeMap::new());

pub struct Ledger<'a> {
    pools: Vec<Pool>,
    service_ranges: &'a [IpNet],
}

impl<'a> Ledger<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self { pools: settings.pools.clone(), service_ranges: &settings.service_ranges }
    }

    /// Promises each of `asking` a range from every pool, while there are any. `all` is every Node of the cluster.
    pub fn promise(&mut self, asking: &[&Node], all: &[Arc<Node>]) {
        let held = || all.iter().flat_map(|node| &node.pod_ranges);
        let is_free = |range: &IpNet| !held().any(|held| held.contains(range) || range.contains(held));
        let mut promised = PROMISED.lock();
        promised.retain(|uid, ranges| {
            all.iter().any(|node| node.uid == *uid && node.pod_ranges.is_empty()) && ranges.iter().all(is_free)
        });
        let used = || held().chain(self.service_ranges).chain(promised.values().flatten());
        let mut taken: Vec<_> = self.pools.iter().map(|pool| pool.taken(used())).collect();
        for node in asking {
            if promised.get(&node.uid).is_some_and(|ranges| self.are_ours(ranges)) {
                continue;
            }
            let blocks = self.pools.iter().zip(&taken).map(|(pool, taken)| pool.peek(taken));
            let Some(blocks) = blocks.collect::<Option<Vec<_>>>() else { return };
            for ((pool, taken), block) in self.pools.iter_mut().zip(&mut taken).zip(&blocks) {
                pool.take(*block, taken);
            }
            promised.insert(node.uid.clone(), blocks);
        }
    }

    pub fn promised_to(&self, node: &Node) -> Option<Vec<IpNet>> {
        PROMISED.lock().get(&node.uid).filter(|ranges| self.are_ours(ranges)).cloned()
    }

    /// They are not if the Node has changed tenants since, or its tenant has changed ranges.
    fn are_ours(&self, ranges: &[IpNet]) -> bool {
        ranges.len() == self.pools.len()
            && self.pools.iter().zip(ranges).all(|(pool, range)| pool.range.contains(range))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::flags::Allocator, *};

    #[test]
    fn a_promise_lasts_until_its_node_is_gone() {
        let pools = vec![Pool::new("10.0.0.0/24".parse().unwrap(), 24).unwrap()];
        let settings = Settings { allocator: Allocator::Range, pools, ..Settings::default() };
        let [a, b] = ["a", "b"].map(|uid| Arc::new(Node { uid: uid.into(), ..Node::default() }));
        let mut ledger = Ledger::new(&settings);
        for asking in [&a, &b, &a] {
            ledger.promise(&[asking], &[a.clone(), b.clone()]);
            assert!(ledger.promised_to(&a).is_some() && ledger.promised_to(&b).is_none());
        }
        ledger.promise(&[&b], std::slice::from_ref(&b));
        assert!(ledger.promised_to(&b).is_some());
    }
}
