//! Cuts Nodes' ranges out of one of the cluster's.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Result, ensure};
use ipnet::IpNet;

/// Kubernetes' own limit.
const MAX_IPV6_BLOCK_BITS: u8 = 16;

/// Remembers only where it stopped. What is taken is read from the Nodes each time, so it cannot go stale.
#[derive(Clone, Debug)]
pub struct Pool {
    pub range: IpNet,
    block_prefix: u8,
    /// Going round lets a freed range rest before it is used again.
    next: u128,
}

/// The blocks of one pool that are in use, as sorted runs from a first index to a last.
pub struct Taken(Vec<(u128, u128)>);

impl Pool {
    pub fn new(range: IpNet, block_prefix: u8) -> Result<Self> {
        let fits = (range.prefix_len().max(1)..=range.max_prefix_len()).contains(&block_prefix);
        ensure!(fits, "{range} cannot be cut into /{block_prefix} ranges");
        ensure!(
            range.addr().is_ipv4() || block_prefix - range.prefix_len() <= MAX_IPV6_BLOCK_BITS,
            "a Node's IPv6 prefix may be at most {MAX_IPV6_BLOCK_BITS} bits longer than that of {range}"
        );
        Ok(Self { range, block_prefix, next: 0 })
    }

    /// A block is taken if any part of it is in one of `ranges`.
    pub fn taken<'a>(&self, ranges: impl IntoIterator<Item = &'a IpNet>) -> Taken {
        let run = |range: &IpNet| {
            let shared = if range.contains(&self.range) { &self.range } else { range };
            self.range.contains(shared).then(|| (self.index(shared.network()), self.index(shared.broadcast())))
        };
        let mut runs: Vec<_> = ranges.into_iter().filter_map(run).collect();
        runs.sort_unstable();
        Taken(runs)
    }

    /// The first free block after the last one given out.
    pub fn peek(&self, Taken(runs): &Taken) -> Option<IpNet> {
        let free_from = |start: u128| {
            let step = |at: u128, (first, last): &(u128, u128)| if *first <= at { at.max(last + 1) } else { at };
            Some(runs.iter().fold(start, step)).filter(|index| *index <= self.index(self.range.broadcast()))
        };
        let bits = number(self.range.network()) + (free_from(self.next).or_else(|| free_from(0))? << self.host_bits());
        let address = match self.range {
            IpNet::V4(_) => Ipv4Addr::from_bits(bits.try_into().ok()?).into(),
            IpNet::V6(_) => Ipv6Addr::from_bits(bits).into(),
        };
        IpNet::new(address, self.block_prefix).ok()
    }

    /// Gives out a block that [`Self::peek`] found.
    pub fn take(&mut self, block: IpNet, Taken(runs): &mut Taken) {
        let index = self.index(block.network());
        runs.insert(runs.partition_point(|(first, _)| *first < index), (index, index));
        self.next = index + 1;
    }

    fn index(&self, address: IpAddr) -> u128 {
        (number(address) - number(self.range.network())) >> self.host_bits()
    }

    fn host_bits(&self) -> u8 {
        self.range.max_prefix_len() - self.block_prefix
    }
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::vec,
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    fn net(text: &str) -> IpNet {
        text.parse().unwrap()
    }

    fn drain(pool: &mut Pool, used: &[IpNet], most: usize) -> Vec<IpNet> {
        let mut taken = pool.taken(used);
        std::iter::from_fn(|| pool.peek(&taken).inspect(|block| pool.take(*block, &mut taken))).take(most).collect()
    }

    #[test]
    fn a_freed_block_is_used_again_only_after_the_rest() {
        let mut pool = Pool::new(net("fd00::/62"), 64).unwrap();
        assert_eq!(drain(&mut pool, &[net("0.0.0.0/0")], 2), [net("fd00::/64"), net("fd00:0:0:1::/64")]);
        let used = [net("fd00:0:0:1::/64"), net("fd00:0:0:2::/112")];
        assert_eq!(drain(&mut pool, &used, 9), [net("fd00:0:0:3::/64"), net("fd00::/64")]);
    }

    #[test]
    fn sizes_that_do_not_fit_are_refused() {
        for (range, prefix) in [("10.0.0.0/25", 24), ("10.0.0.0/8", 33), ("fd00::/40", 64)] {
            assert!(Pool::new(net(range), prefix).is_err(), "{range}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn every_free_block_is_given_out_once_and_no_other(used in vec((0..48, 19..27), 0..6), next in 0..17_u128) {
            let used: Vec<_> = used.iter().map(|(third, bits)| net(&format!("10.0.{third}.0/{bits}")).trunc()).collect();
            let mut pool = Pool { next, ..Pool::new(net("10.0.16.0/20"), 24).unwrap() };
            let is_free = |block: &IpNet| !used.iter().any(|range| range.contains(block) || block.contains(range));
            let free: Vec<_> = pool.range.subnets(24).unwrap().filter(is_free).collect();
            let mut given = drain(&mut pool, &used, 99);
            given.sort();
            prop_assert_eq!(given, free);
        }
    }
}
