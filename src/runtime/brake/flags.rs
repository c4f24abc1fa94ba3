//! The `--deletion-brake*` flags.

use std::time::Duration;

use super::ledger::Limits;
use crate::runtime::flags;

#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Deletion brake")]
#[group(id = "brake")]
pub struct Flags {
    /// Hold deletes when too much at once is merely absent, as it is with a wrong project or a restored etcd
    #[arg(long = "deletion-brake", id = "deletion-brake", default_value = "true")]
    is_on: bool,
    /// The share of Nodes, routes, backends or works that may go inside the window
    #[arg(long, value_name = "PERCENT", default_value_t = 50, value_parser = clap::value_parser!(u8).range(0..=100))]
    deletion_brake_share: u8,
    /// How many may go inside the window whatever their share
    #[arg(long, value_name = "COUNT", default_value_t = 5)]
    deletion_brake_floor: usize,
    /// How long a delete counts
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = flags::positive_duration)]
    deletion_brake_window: Duration,
}

impl Flags {
    pub fn is_on(self) -> bool {
        self.is_on
    }

    /// `None` if the brake is off.
    pub(super) fn limits(self) -> Option<Limits> {
        let Self { is_on, deletion_brake_share: percent, deletion_brake_floor: floor, deletion_brake_window: window } =
            self;
        is_on.then_some(Limits { percent, floor, window })
    }
}
