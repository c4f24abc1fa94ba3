//! The faults that one step can meet, in a seeded order.

use lab::cloud::{self, Call, Calls};

use crate::run::Seen;

/// Later listings of a step are the same few, on a timer.
const MOST_LISTINGS: usize = 12;

/// A number counts the step's writes, or its listings, to the API servers and the cloud together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The write is made, and the process is killed before it hears so.
    Kill(usize),
    LoseReply(usize),
    /// With this status.
    Refuse(usize, u16),
    TruncateListing(usize),
    /// The step happens unseen, and then its events arrive.
    StallWatches,
    /// The step happens unseen, and then the watches end with 410.
    ExpireWatches,
    RestartApiServer,
    /// The leader is stopped at this write, a rival takes over, and it goes on only after the next step.
    PauseLeader(usize),
}

pub fn is_listing(call: &Call) -> bool {
    !call.mutating && ["list", "List", "Describe"].iter().any(|word| call.name.contains(word))
}

impl Fault {
    /// The kinds take turns, and each step begins with another, so that a few runs meet them all.
    pub fn all(seen: &Seen, seed: usize, step: usize) -> Vec<Self> {
        let writes = || 0..seen.writes;
        let mut kinds: [Vec<_>; 8] = [
            writes().map(Self::Kill).collect(),
            (0..seen.listings.min(MOST_LISTINGS)).map(Self::TruncateListing).collect(),
            writes().map(Self::LoseReply).collect(),
            vec![Self::RestartApiServer],
            vec![Self::StallWatches],
            vec![Self::ExpireWatches],
            writes().flat_map(|write| [429, 500, 410].map(|status| Self::Refuse(write, status))).collect(),
            writes().filter(|write| write % 3 == 0).map(Self::PauseLeader).collect(),
        ];
        let mut random = fastrand::Rng::with_seed(u64::try_from(seed).unwrap());
        kinds.iter_mut().for_each(|kind| random.shuffle(kind));
        kinds.rotate_left((seed % 8 + 7 + 2 * step) % 8);
        let longest = kinds.iter().map(Vec::len).max().unwrap_or(0);
        (0..longest).flat_map(|turn| kinds.iter().filter_map(move |kind| kind.get(turn).copied())).collect()
    }

    /// Lies in wait for its call, if it has one.
    pub fn arm(self, calls: &Calls) -> Option<cloud::Fault> {
        let write = |number| calls.on("*").mutating().after(number);
        Some(match self {
            Self::Kill(number) | Self::PauseLeader(number) => write(number).hold_reply(),
            Self::LoseReply(number) => write(number).lose_reply(),
            Self::Refuse(number, 429) => write(number).throttle(429, "Throttling", 1),
            Self::Refuse(number, 410) => write(number).fail(410, "Gone"),
            Self::Refuse(number, status) => write(number).fail(status, "InternalError"),
            Self::TruncateListing(number) => calls.on("*").when(is_listing).after(number).truncate(),
            Self::StallWatches | Self::ExpireWatches | Self::RestartApiServer => return None,
        })
    }
}
