//! How soon an object is put right again, when another writer keeps undoing the repairs.

use std::time::Duration;

/// The Go programs leave drift alone for this long, and some writers rely on that.
pub const GO_PERIOD: Duration = Duration::from_mins(5);
/// From this many repairs in a row, it is a fight with another writer.
pub const FIGHT: usize = 3;

/// The least time to the next repair, after so many in a row.
pub fn pause_after(repairs: usize) -> Duration {
    [0, 1, 1, 5, 15, 60].get(repairs).map_or(GO_PERIOD, |seconds| Duration::from_secs(*seconds))
}
