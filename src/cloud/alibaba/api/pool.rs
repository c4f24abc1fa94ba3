//! Lets the passes that ask the same kind of question at about the same time share one call.

use std::{cell::RefCell, rc::Rc, time::Duration};

use anyhow::{Result, anyhow};
use tokio::{sync::OnceCell, time::sleep};

const GATHER: Duration = Duration::from_millis(100);

/// A call begins only after all who share it have asked, so its answer is as fresh as a call of their own.
pub struct Pool<Key, Item> {
    keys_in_a_call: usize,
    gather: Duration,
    open: RefCell<Option<Rc<Round<Key, Item>>>>,
}

struct Round<Key, Item> {
    keys: RefCell<Vec<Key>>,
    answer: OnceCell<Result<Rc<[Item]>, String>>,
}

impl<Key: Clone, Item> Pool<Key, Item> {
    pub fn new(keys_in_a_call: usize) -> Self {
        Self { keys_in_a_call, gather: GATHER, open: RefCell::default() }
    }

    /// How long the first to ask waits for others.
    pub fn gathering(self, gather: Duration) -> Self {
        Self { gather, ..self }
    }

    /// What `read` finds for `keys`, among the items of other callers. Every caller must pass the same `read`.
    pub async fn ask(&self, keys: &[Key], read: impl AsyncFnOnce(Vec<Key>) -> Result<Vec<Item>>) -> Result<Rc<[Item]>> {
        let round = self.open.take().filter(|open| open.keys.borrow().len() + keys.len() <= self.keys_in_a_call);
        let round = round.unwrap_or_else(|| Rc::new(Round { keys: RefCell::default(), answer: OnceCell::new() }));
        round.keys.borrow_mut().extend_from_slice(keys);
        self.open.replace(Some(round.clone()));
        let call = async || {
            sleep(self.gather).await;
            self.open.borrow_mut().take_if(|open| Rc::ptr_eq(open, &round));
            let keys = round.keys.borrow().clone();
            read(keys).await.map(Rc::from).map_err(|error| format!("{error:#}"))
        };
        round.answer.get_or_init(call).await.clone().map_err(|error| anyhow!(error))
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn callers_share_a_call_until_it_is_full_or_has_begun() {
        let (pool, calls) = (Pool::new(3), RefCell::new(Vec::new()));
        let ask = async |key: u32, after: u64| {
            sleep(Duration::from_millis(after)).await;
            let read = async |keys: Vec<u32>| {
                calls.borrow_mut().push(keys.clone());
                sleep(Duration::from_secs(1)).await;
                anyhow::ensure!(!keys.contains(&5), "refused");
                Ok(keys)
            };
            pool.ask(&[key], read).await.is_ok_and(|found| found.contains(&key))
        };
        let found = join_all([(1, 0), (2, 1), (3, 2), (4, 3), (5, 500), (6, 501)].map(|(key, after)| ask(key, after)));
        assert_eq!(found.await, [true, true, true, true, false, false]);
        assert_eq!(calls.into_inner(), [vec![1, 2, 3], vec![4], vec![5, 6]]);
    }
}
