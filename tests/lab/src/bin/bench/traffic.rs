//! A program's requests, from the audit logs.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use lab::{AuditedRequest, PATIENCE};

use crate::meter::Meter;
use crate::scenario::{Figure, STEADY_LEASE_WRITES, STEADY_READS, STEADY_WRITES};

const QUIET: Duration = Duration::from_secs(2);
/// Longer than the Go agent's status period: 10 s and up to 90 % jitter.
const STEADY_STATE: Duration = Duration::from_secs(30);

/// CPU time and requests up to the last write, so that bookkeeping put off until after convergence counts too.
pub fn costs_at_last_write(meter: &Meter, requests: impl Fn() -> Vec<AuditedRequest>) -> Result<(Duration, f64)> {
    let start = Instant::now();
    let (mut cpu_time, mut until) = (meter.cpu_time()?, SystemTime::now());
    // A program that never stops writing shows in the steady state.
    while start.elapsed() < PATIENCE && until.elapsed().unwrap_or_default() < QUIET {
        sleep(QUIET / 8);
        let sample = (meter.cpu_time()?, SystemTime::now());
        if requests().iter().any(|request| request.time > until && is_real_write(request)) {
            (cpu_time, until) = sample;
        }
    }
    Ok((cpu_time, count(&requests(), |request| request.time <= until)))
}

pub fn steady_state(requests: impl Fn() -> Vec<AuditedRequest>) -> [Figure; 3] {
    eprintln!("  watching the steady state for {STEADY_STATE:?}");
    let start = SystemTime::now();
    sleep(STEADY_STATE);
    let mut steady = requests();
    steady.retain(|request| (start..start + STEADY_STATE).contains(&request.time));
    [
        STEADY_WRITES.is(count(&steady, is_real_write)),
        STEADY_LEASE_WRITES.is(count(&steady, |request| request.is_write() && !is_real_write(request))),
        STEADY_READS.is(count(&steady, |request| !request.is_write())),
    ]
}

/// Heartbeats never stop.
fn is_real_write(request: &AuditedRequest) -> bool {
    request.is_write() && request.resource != "leases"
}

fn count(requests: &[AuditedRequest], wanted: impl Fn(&AuditedRequest) -> bool) -> f64 {
    requests.iter().filter(|request| wanted(request)).fold(0.0, |count, _| count + 1.0)
}
