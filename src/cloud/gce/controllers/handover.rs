//! Keeps the two service controllers in one loop, even when each waits for a lease of its own.

use std::cell::RefCell;

use tokio::sync::Mutex;

use super::Name;
use crate::runtime::shutdown::Shutdown;

#[derive(Default)]
pub struct Handover {
    /// The controllers whose leases are held, and what stops the loop that serves them.
    serving: RefCell<(Vec<Name>, Shutdown)>,
    turn: Mutex<()>,
}

impl Handover {
    /// Lets a running loop finish its passes, and then runs one for its controllers and `more`.
    pub async fn widen(&self, more: &[Name], shutdown: &Shutdown, serve: impl AsyncFnOnce(&[Name], Shutdown)) {
        let (names, stop) = ([self.serving.borrow().0.as_slice(), more].concat(), shutdown.child());
        self.serving.replace((names.clone(), stop.clone())).1.request();
        let _turn = self.turn.lock().await;
        serve(&names, stop).await;
    }
}
