//! Services that reuse the same load balancer.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
    sync::{Arc, Weak},
};

use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{
    Request,
    annotations::{Annotations, ID},
    served_on,
};
use crate::cloud::{Changes, service::Services};

pub struct Neighbours {
    pub services: Services,
    waker: Arc<Changes>,
    turns: RefCell<HashMap<String, Weak<Mutex<()>>>>,
}

impl Neighbours {
    pub fn new(services: Services, waker: Arc<Changes>) -> Self {
        Self { services, waker, turns: RefCell::default() }
    }

    /// They take turns, so that two cannot both find a port free. A Service whose `id` was changed is at two load
    /// balancers, and all take those in the same order.
    pub async fn take_turn(&self, request: &Request<'_>) -> Vec<OwnedMutexGuard<()>> {
        let mut held = Vec::new();
        let ids = request.reused().into_iter().flat_map(|named| served_on(request.service).into_iter().chain([named]));
        for id in ids.collect::<BTreeSet<_>>() {
            held.push(self.turn_at(id).lock_owned().await);
        }
        held
    }

    fn turn_at(&self, id: &str) -> Arc<Mutex<()>> {
        let mut turns = self.turns.borrow_mut();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(id).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(id.into(), Arc::downgrade(&turn));
        turn
    }

    /// A port that this Service gave up may be what another is waiting for.
    pub fn wake(&self, request: &Request<'_>) {
        let Some(id) = request.reused() else { return };
        others_naming(&self.services, request, id).for_each(|key| self.waker.note(key.into()));
    }
}

/// The keys of the other Services that ask to reuse this load balancer.
pub fn others_naming(services: &Services, request: &Request<'_>, id: &str) -> impl Iterator<Item = String> {
    let others = services.all().into_iter().flatten().filter(|(_, service)| service.uid != request.service.uid);
    others.filter(move |(_, service)| Annotations::new(service, request.kind).text(&ID) == Some(id)).map(|(key, _)| key)
}
