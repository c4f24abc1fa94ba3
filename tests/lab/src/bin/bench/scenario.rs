//! What a role's benchmark provides, and the figures that it yields.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

/// `--scale` multiplies the load by this, and no cost may grow by more.
pub const SCALE: u32 = 10;

pub const TIME_FOR_REPAIR: Duration = Duration::from_secs(10);

pub struct Scenario {
    /// The load of this size, in words.
    pub describe: fn(u32) -> String,
    /// Runs a program, ours or Go's, on fresh clusters under a load of this size.
    pub measure: fn(&Path, u32) -> Result<Vec<Figure>>,
    /// Stands in for the Go program when that is not at hand.
    pub baseline: &'static [Figure],
    pub baseline_size: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Mebibytes,
    Seconds,
    Count,
    Average,
}

/// A row of the report.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Metric {
    pub name: &'static str,
    pub unit: Unit,
    /// The most that deckhand may take, as a fraction of what Go takes.
    pub target: Option<(u8, u8)>,
    /// Whether it is a cost that grows with the load.
    pub scales: bool,
}

impl Metric {
    pub const fn new(name: &'static str, unit: Unit) -> Self {
        Self { name, unit, target: None, scales: false }
    }

    pub const fn cost(name: &'static str, unit: Unit) -> Self {
        Self { scales: true, ..Self::new(name, unit) }
    }

    pub const fn at_most(self, numerator: u8, denominator: u8) -> Self {
        Self { target: Some((numerator, denominator)), ..self }
    }

    pub const fn is(self, value: f64) -> Figure {
        Figure { metric: self, reading: Reading::Measured(value) }
    }

    pub const fn took(self, time: Duration) -> Figure {
        self.is(time.as_secs_f64())
    }

    pub const fn gave_up(self, patience: Duration) -> Figure {
        Figure { metric: self, reading: Reading::GaveUp(patience) }
    }
}

#[derive(Clone, Copy)]
pub enum Reading {
    Measured(f64),
    GaveUp(Duration),
}

#[derive(Clone, Copy)]
pub struct Figure {
    pub metric: Metric,
    pub reading: Reading,
}

pub const PEAK_RSS: Metric = Metric::cost("Peak RSS", Unit::Mebibytes).at_most(1, 4);
pub const PEAK_ANONYMOUS: Metric = Metric::cost("Peak anonymous memory", Unit::Mebibytes);
pub const CPU_TIME: Metric = Metric::cost("CPU time", Unit::Seconds).at_most(1, 3);
pub const REQUESTS: Metric = Metric::cost("Requests", Unit::Count);
pub const TIME_TO_CONVERGE: Metric = Metric::cost("Time to converge", Unit::Seconds).at_most(2, 3);
pub const STEADY_WRITES: Metric = Metric::new("Steady state: writes", Unit::Count);
pub const STEADY_LEASE_WRITES: Metric = Metric::new("Steady state: lease writes", Unit::Count);
pub const STEADY_READS: Metric = Metric::new("Steady state: reads", Unit::Count);
pub const DRIFT_REPAIR: Metric = Metric::new("Drift repair", Unit::Seconds);
