//! A latch for commands that only look. Once it is on, every client refuses to send a write, whoever asks.

use std::{
    fmt::Display,
    sync::atomic::{AtomicBool, Ordering},
};

static IS_ON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Debug, thiserror::Error)]
#[error("not sending {0}: this command only reads")]
pub struct Refusal(String);

/// There is no way back.
pub fn enter() {
    IS_ON.store(true, Ordering::Relaxed);
}

pub fn is_on() -> bool {
    IS_ON.load(Ordering::Relaxed)
}

/// Each client asks here before it sends a request that may change something.
pub fn permit(request: impl Display) -> Result<(), Refusal> {
    if is_on() { Err(Refusal(request.to_string())) } else { Ok(()) }
}
