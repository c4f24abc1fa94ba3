//! Breaking an object, and timing its repair.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::Api;

/// Fixed and short, where [`poll`](crate::poll) backs off: it is the error of the measurement.
const PAUSE: Duration = Duration::from_millis(5);

/// Deletes an object, and times how long it takes until a new one stands in its place. `None` after `patience`.
pub fn time_repair(api: &Api, path: &str, patience: Duration) -> Result<Option<Duration>> {
    let uid = || anyhow::Ok(api.get(path)?.map(|object| object["metadata"]["uid"].clone()));
    let original = uid()?.with_context(|| format!("there is no {path} to delete"))?;
    let start = Instant::now();
    api.delete(path)?;
    while start.elapsed() < patience {
        if uid()?.is_some_and(|uid| uid != original) {
            return Ok(Some(start.elapsed()));
        }
        sleep(PAUSE);
    }
    Ok(None)
}
