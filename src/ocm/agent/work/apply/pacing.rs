//! Repairs gently. The Go agent leaves drift alone for five minutes, and some writers rely on that.

use std::time::Duration;

use tokio::time::Instant;

use super::plan::{Change, Repair};
use crate::ocm::update::pace::{FIGHT, GO_PERIOD, pause_after};

#[derive(Default)]
pub struct Pacing {
    repairs: usize,
    last_repair: Option<Instant>,
    is_waiting: bool,
    /// When a change that is left alone for a while was first seen.
    tolerated_since: Option<Instant>,
}

pub struct Chosen {
    pub change: Change,
    pub fields: Vec<String>,
    /// Set if some drift is left for later.
    pub again: Option<Duration>,
}

impl Pacing {
    /// What to write now, or how long to wait.
    pub fn choose(&mut self, repair: Repair, now: Instant) -> Result<Chosen, Duration> {
        let Repair { change, fields, tolerated } = repair;
        let grace = match &tolerated {
            Some(_) => (*self.tolerated_since.get_or_insert(now) + GO_PERIOD).saturating_duration_since(now),
            None => Duration::ZERO,
        };
        let chosen = match tolerated.filter(|_| !grace.is_zero()) {
            None => Chosen { change, fields, again: None },
            Some(tolerated) => Chosen { change: tolerated.rest.ok_or(grace)?, fields, again: Some(grace) },
        };

        if !self.is_waiting && self.last_repair.is_some_and(|at| now.duration_since(at) > GO_PERIOD) {
            self.repairs = 0;
        }
        let pause = pause_after(self.repairs);
        let wait = self.last_repair.map_or(Duration::ZERO, |at| (at + pause).saturating_duration_since(now));
        self.is_waiting = !wait.is_zero();
        if self.is_waiting {
            return Err(wait);
        }
        if chosen.again.is_none() {
            self.tolerated_since = None;
        }
        Ok(chosen)
    }

    /// Counts a repair. True if it is one of many.
    pub fn repaired(&mut self, now: Instant) -> bool {
        (self.repairs, self.last_repair) = (self.repairs.saturating_add(1), Some(now));
        self.repairs >= FIGHT
    }

    pub fn in_sync(&mut self) {
        (self.is_waiting, self.tolerated_since) = (false, None);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::{super::plan::Tolerated, *};

    fn repair(tolerated: Option<Tolerated>) -> Repair {
        Repair { change: Change::Create(Value::Null), fields: Vec::new(), tolerated }
    }

    /// Repairs as soon as it may, and says after how many seconds that was.
    fn next(pacing: &mut Pacing, now: &mut Instant, tolerated: impl Fn() -> Option<Tolerated>) -> u64 {
        let wait = pacing.choose(repair(tolerated()), *now).err().unwrap_or_default();
        *now += wait;
        assert!(wait.is_zero() || pacing.choose(repair(tolerated()), *now).is_ok());
        pacing.repaired(*now);
        wait.as_secs()
    }

    #[test]
    fn a_fight_slows_to_five_minutes_and_peace_resets_it() {
        let (mut pacing, mut now) = (Pacing::default(), Instant::now());
        let waits: Vec<_> = (0..9).map(|_| next(&mut pacing, &mut now, || None)).collect();
        assert_eq!(waits, [0, 1, 1, 5, 15, 60, 300, 300, 300]);
        now += Duration::from_mins(6);
        assert_eq!([next(&mut pacing, &mut now, || None), next(&mut pacing, &mut now, || None)], [0, 1]);
    }

    #[test]
    fn a_tolerated_change_stands_for_five_minutes_each_time() {
        let (mut pacing, mut now) = (Pacing::default(), Instant::now());
        for _ in 0..2 {
            assert_eq!(next(&mut pacing, &mut now, || Some(Tolerated { rest: None })), 300);
        }
    }

    #[test]
    fn other_drift_beside_a_tolerated_change_is_repaired_at_once() {
        let tolerated = Tolerated { rest: Some(Change::SetOwner) };
        let chosen = Pacing::default().choose(repair(Some(tolerated)), Instant::now()).unwrap();
        assert_eq!((chosen.change, chosen.again), (Change::SetOwner, Some(GO_PERIOD)));
    }
}
