//! What is held and what may go. It is pure: the time is an argument.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// Stands for one thing, in memory and in the Lease. Two things that share one are held and released together.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(into = "String", try_from = "String")]
pub struct Mark([u8; 6]);

impl Mark {
    pub fn of(key: &str) -> Self {
        let mut mark = [0; 6];
        mark.copy_from_slice(&digest(&SHA256, key.as_bytes()).as_ref()[..6]);
        Self(mark)
    }
}

impl From<Mark> for String {
    fn from(mark: Mark) -> Self {
        hex::encode(mark.0)
    }
}

impl TryFrom<String> for Mark {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub percent: u8,
    /// This many pass, whatever their share.
    pub floor: usize,
    pub window: Duration,
}

impl Limits {
    fn allow(&self, absent: usize, present: usize) -> bool {
        absent <= self.floor || absent * 100 <= (absent + present) * usize::from(self.percent)
    }
}

/// All that outlives the process.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holds {
    /// Rises whenever more is held, so that a release can say how much its author has seen.
    pub latest: u32,
    /// Each with the number of its hold.
    pub held: BTreeMap<Mark, u32>,
    pub released: BTreeSet<Mark>,
}

#[derive(Debug, Default)]
pub struct Ledger {
    pub holds: Holds,
    /// What has been let through inside the window.
    passed: BTreeMap<Mark, Instant>,
}

impl Ledger {
    /// Holds all of `absent` or none of it, and gives what is newly held. `present` counts their kind's other members.
    pub fn review(&mut self, limits: Limits, absent: &[Mark], present: usize, now: Instant) -> BTreeSet<Mark> {
        self.passed.retain(|_, at| now.duration_since(*at) < limits.window);
        let Holds { latest, held, released } = &mut self.holds;
        let open: BTreeSet<_> =
            absent.iter().filter(|mark| !held.contains_key(mark) && !released.contains(mark)).copied().collect();
        let fresh = open.iter().filter(|mark| !self.passed.contains_key(mark)).count();
        if fresh == 0 || limits.allow(fresh + held.len() + self.passed.len(), present) {
            return BTreeSet::new();
        }
        *latest = latest.saturating_add(1);
        held.extend(open.iter().map(|mark| (*mark, *latest)));
        self.passed.retain(|mark, _| !open.contains(mark));
        open
    }

    /// Whether a thing that has been reviewed may go now. One that may is counted.
    pub fn permit(&mut self, mark: Mark, now: Instant) -> bool {
        if self.holds.held.contains_key(&mark) {
            return false;
        }
        if !self.holds.released.contains(&mark) {
            self.passed.entry(mark).or_insert(now);
        }
        true
    }

    /// A newcomer takes the place of the oldest delete, which then counts no longer.
    pub fn replace_one(&mut self) {
        if let Some(oldest) = self.passed.iter().min_by_key(|(_, at)| **at).map(|(mark, _)| *mark) {
            self.passed.remove(&oldest);
        }
    }

    /// Frees what hold `number` and those before it cover, and starts the count anew. `None` if there is no such hold.
    pub fn release(&mut self, number: u32) -> Option<usize> {
        let Holds { latest, held, released } = &mut self.holds;
        if !(1..=*latest).contains(&number) {
            return None;
        }
        let freed: Vec<_> = held.extract_if(.., |_, hold| *hold <= number).map(|(mark, _)| mark).collect();
        if !freed.is_empty() {
            self.passed.clear();
        }
        released.extend(&freed);
        Some(freed.len())
    }

    /// What has come back is neither held nor released any more.
    pub fn retain(&mut self, is_absent: impl Fn(Mark) -> bool) {
        self.holds.held.retain(|mark, _| is_absent(*mark));
        self.holds.released.retain(|mark| is_absent(*mark));
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use proptest::{
        collection::vec,
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    const LIMITS: Limits = Limits { percent: 50, floor: 5, window: Duration::from_mins(10) };

    fn marks(numbers: Range<usize>) -> Vec<Mark> {
        numbers.map(|number| Mark::of(&number.to_string())).collect()
    }

    /// How many of them go.
    fn offer(ledger: &mut Ledger, absent: Range<usize>, present: usize, now: Instant) -> usize {
        let absent = marks(absent);
        ledger.review(LIMITS, &absent, present, now);
        absent.into_iter().filter(|mark| ledger.permit(*mark, now)).count()
    }

    #[test]
    fn a_mark_keeps_its_stored_form() {
        assert_eq!(String::from(Mark::of("abc")), "ba7816bf8f01");
    }

    #[test]
    fn it_takes_both_the_count_and_the_share() {
        for (absent, present, gone) in [(5, 0, 5), (6, 0, 0), (6, 5, 0), (6, 6, 6), (100, 200, 100), (101, 100, 0)] {
            assert_eq!(offer(&mut Ledger::default(), 0..absent, present, Instant::now()), gone, "{absent}, {present}");
        }
    }

    #[test]
    fn a_trickle_adds_up_inside_the_window_only() {
        let gone = |pause: Duration| {
            let (mut ledger, mut now) = (Ledger::default(), Instant::now());
            let one = |number| {
                now += pause;
                offer(&mut ledger, number..number + 1, 19 - number, now)
            };
            (0..20).map(one).sum::<usize>()
        };
        assert_eq!([gone(Duration::from_secs(1)), gone(Duration::from_mins(3))], [10, 20]);
    }

    #[test]
    fn a_release_covers_what_was_held_by_then_and_no_more() {
        let (mut ledger, now) = (Ledger::default(), Instant::now());
        assert_eq!([offer(&mut ledger, 0..10, 4, now), offer(&mut ledger, 0..12, 2, now)], [0, 0]);
        assert_eq!([ledger.release(0), ledger.release(3), ledger.release(1)], [None, None, Some(10)]);
        assert_eq!(offer(&mut ledger, 0..12, 2, now), 10);
        assert_eq!(offer(&mut ledger, 20..21, 2, now), 1);
        assert_eq!(offer(&mut ledger, 30..40, 2, now), 0);
        assert_eq!(ledger.release(1), Some(0));
    }

    #[test]
    fn the_last_to_come_back_stay_held() {
        let (mut ledger, now, last) = (Ledger::default(), Instant::now(), marks(0..2));
        offer(&mut ledger, 0..20, 0, now);
        ledger.retain(|mark| last.contains(&mark));
        assert_eq!([offer(&mut ledger, 0..2, 18, now), offer(&mut ledger, 50..51, 17, now)], [0, 1]);
    }

    #[derive(Clone, Debug)]
    enum Move {
        Vanish(Range<usize>),
        Return(Range<usize>),
        Release(u32),
    }

    fn moves() -> impl Strategy<Value = Move> {
        let some = || (0..40_usize, 0..25_usize).prop_map(|(start, count)| start..(start + count).min(40));
        prop_oneof![3 => some().prop_map(Move::Vanish), 1 => some().prop_map(Move::Return), 1 => (0..4_u32).prop_map(Move::Release)]
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_more_than_the_limit_goes_unreleased_and_nothing_held_goes(
            moves in vec(moves(), 0..12),
            percent in 0..=100_u8,
            floor in 0..8_usize,
        ) {
            let (limits, now) = (Limits { percent, floor, ..LIMITS }, Instant::now());
            let (mut ledger, mut alive) = (Ledger::default(), BTreeSet::from_iter(marks(0..40)));
            let (mut absent, mut held, mut freed) = (BTreeSet::new(), BTreeMap::new(), BTreeSet::new());
            let (mut unreleased, mut population) = (0, 40);
            for step in moves {
                match step {
                    Move::Vanish(some) => absent.extend(marks(some).into_iter().filter(|mark| alive.contains(mark))),
                    Move::Return(some) => {
                        let back = marks(some);
                        absent.retain(|mark| !back.contains(mark));
                        held.retain(|mark, _| absent.contains(mark));
                        ledger.retain(|mark| absent.contains(&mark));
                    }
                    Move::Release(number) => if ledger.release(number).is_some_and(|count| count > 0) {
                        freed.extend(held.extract_if(.., |_, hold| *hold <= number).map(|(mark, _)| mark));
                        (unreleased, population) = (0, alive.len());
                    },
                }
                let pending: Vec<_> = absent.iter().copied().collect();
                let newly = ledger.review(limits, &pending, alive.len() - absent.len(), now);
                held.extend(newly.into_iter().map(|mark| (mark, ledger.holds.latest)));
                for mark in pending {
                    let goes = ledger.permit(mark, now);
                    prop_assert_eq!(goes, !held.contains_key(&mark));
                    if goes {
                        unreleased += usize::from(!freed.contains(&mark));
                        alive.remove(&mark);
                        absent.remove(&mark);
                    }
                }
                prop_assert!(unreleased <= floor.max(population * usize::from(percent) / 100));
            }
        }

        #[test]
        fn a_loss_within_the_limits_is_never_held(waves in vec(0..8_usize, 0..6)) {
            let (mut ledger, now, mut lost) = (Ledger::default(), Instant::now(), 0);
            for wave in waves {
                prop_assert_eq!(offer(&mut ledger, lost..lost + wave, 70 - lost - wave, now), wave);
                lost += wave;
            }
        }
    }
}
