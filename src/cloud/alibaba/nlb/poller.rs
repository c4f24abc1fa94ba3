//! Waits for many things in the cloud with one call.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    rc::{Rc, Weak},
    time::Duration,
};

use anyhow::{Result, bail};
use futures::future::try_join_all;
use tokio::{
    sync::{Mutex, Notify},
    time::{Instant, sleep, sleep_until},
};

const IDS_IN_A_CALL: usize = 20;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// However many are waiting.
const BETWEEN_POLLS: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_mins(3);

/// Has no task of its own: whichever waiter is due asks for them all.
pub struct Poller<T> {
    waiters: RefCell<Vec<Weak<Waiter<T>>>>,
    /// When the last poll began. It is held while one is under way.
    turn: Mutex<Option<Instant>>,
}

struct Waiter<T> {
    id: String,
    answer: Cell<Option<T>>,
    answered: Notify,
}

impl<T> Default for Poller<T> {
    fn default() -> Self {
        Self { waiters: RefCell::default(), turn: Mutex::default() }
    }
}

impl<T: Clone> Poller<T> {
    /// `finished` answers for those of some ids that need no more waiting. Every caller must pass the same one.
    pub async fn wait(&self, id: &str, finished: impl AsyncFn(&[&str]) -> Result<Vec<(String, T)>>) -> Result<T> {
        let waiter = Rc::new(Waiter { id: id.into(), answer: Cell::new(None), answered: Notify::new() });
        self.waiters.borrow_mut().push(Rc::downgrade(&waiter));
        let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
        while began.elapsed() < PATIENCE {
            let my_turn = async {
                sleep(pause).await;
                let due = Instant::now();
                (self.turn.lock().await, due)
            };
            tokio::select! {
                biased;
                () = waiter.answered.notified() => {}
                (mut last, due) = my_turn => if last.is_none_or(|last| last < due) {
                    sleep_until(last.map_or(due, |last| last + BETWEEN_POLLS)).await;
                    *last = Some(Instant::now());
                    self.poll(&finished).await?;
                }
            }
            if let Some(answer) = waiter.answer.take() {
                return Ok(answer);
            }
            pause = pause.mul_f64(1.2).min(LONGEST_PAUSE);
        }
        bail!("{id} is still under way after {PATIENCE:?}")
    }

    async fn poll(&self, finished: &impl AsyncFn(&[&str]) -> Result<Vec<(String, T)>>) -> Result<()> {
        self.waiters.borrow_mut().retain(|waiter| waiter.strong_count() > 0);
        let waiters: Vec<_> = self.waiters.borrow().iter().filter_map(Weak::upgrade).collect();
        let ids = Vec::from_iter(waiters.iter().map(|waiter| &*waiter.id).collect::<BTreeSet<_>>());
        let answers = try_join_all(ids.chunks(IDS_IN_A_CALL).map(|ids| finished(ids))).await?;
        for (id, answer) in answers.into_iter().flatten() {
            for waiter in waiters.iter().filter(|waiter| waiter.id == id) {
                waiter.answer.set(Some(answer.clone()));
                waiter.answered.notify_one();
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn waiters_share_their_calls() {
        let (poller, calls, began) = (Poller::default(), Cell::new(0), Instant::now());
        let finished = async |ids: &[&str]| {
            calls.set(calls.get() + 1);
            let done = ids.iter().filter(|_| began.elapsed() >= Duration::from_secs(1));
            Ok(done.map(|id| ((*id).to_owned(), (*id).to_owned())).collect())
        };
        let ids: Vec<_> = (0..40).map(|number| number.to_string()).collect();
        let answers = join_all(ids.iter().map(|id| poller.wait(id, &finished))).await;
        assert_eq!(answers.into_iter().collect::<Result<Vec<_>>>().unwrap(), ids);
        assert_eq!(calls.get(), 4);
    }

    #[tokio::test(start_paused = true)]
    async fn what_never_ends_is_given_up() {
        let outcome = Poller::<()>::default().wait("job-1", async |_: &[&str]| Ok(Vec::new())).await;
        assert!(outcome.unwrap_err().to_string().contains("job-1"));
    }
}
