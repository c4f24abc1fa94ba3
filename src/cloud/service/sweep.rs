//! When drift is looked for, and when a Service is left out.

use std::time::Duration;

use super::Service;
use crate::runtime::flags;

pub const PAUSE: &str = "deckhand.io/pause-drift-sweep";
/// From this many repairs in a row, it is a fight with another writer.
const FIGHT: u32 = 3;
const MOST_SWEEPS_SKIPPED: u32 = 32;

#[derive(Clone, Copy, clap::Args)]
pub struct SweepFlags {
    /// Time between checks of every load balancer for changes made in the cloud; 0 turns them off
    #[arg(long = "drift-sweep-period", value_name = "DURATION", default_value = "10m", value_parser = flags::duration)]
    pub period: Duration,
}

/// A value that is not plainly "no" pauses: whoever wrote it wanted to be left alone.
pub fn is_paused(service: &Service) -> bool {
    let is_no = |value: &str| ["false", "no", "off", "0"].iter().any(|no| value.trim().eq_ignore_ascii_case(no));
    service.annotation(PAUSE).is_some_and(|value| !is_no(value))
}

/// Backs off from a writer that keeps undoing the repairs.
#[derive(Default)]
pub struct Pacing {
    repairs_in_a_row: u32,
    to_skip: u32,
}

impl Pacing {
    pub fn joins_this_sweep(&mut self) -> bool {
        let joins = self.to_skip == 0;
        self.to_skip = self.to_skip.saturating_sub(1);
        joins
    }

    /// How many sweeps will now be skipped.
    pub fn swept(&mut self, repaired: bool) -> u32 {
        self.repairs_in_a_row = if repaired { self.repairs_in_a_row.saturating_add(1) } else { 0 };
        let rounds = self.repairs_in_a_row.checked_sub(FIGHT);
        self.to_skip = rounds.map_or(0, |rounds| 2_u32.saturating_pow(rounds + 1).min(MOST_SWEEPS_SKIPPED));
        self.to_skip
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fight_slows_the_sweeps_and_a_clean_one_ends_it() {
        let mut pacing = Pacing::default();
        let joined: Vec<_> =
            (0..20).filter(|_| pacing.joins_this_sweep().then(|| pacing.swept(true)).is_some()).collect();
        assert_eq!(joined, [0, 1, 2, 5, 10, 19]);
        assert_eq!(pacing.swept(false), 0);
        assert!(pacing.joins_this_sweep());
    }
}
