//! The add-ons' part of a plan.

use std::time::Duration;

use super::{ADDONS, Controller, Hub, Key};
use crate::{
    plan::{Cause, Rehearsals},
    runtime::{
        cache::key,
        client::{Error, rehearsal},
    },
};

impl Controller<'_> {
    pub(in super::super) async fn plan(&self, hub: &Hub, rehearsals: &Rehearsals<'_>) {
        let listing = async {
            match self.addons.fill(&hub.watch_of(ADDONS.collection(self.cluster))).await {
                // A hub without the CRD has no add-ons.
                Err(error) if error.downcast_ref().is_some_and(Error::is_not_found) => Ok(()),
                listed => listed,
            }
        };
        rehearsals.report.read("ManagedClusterAddOns", listing).await;
        for (name, _) in self.addons.all().into_iter().flatten() {
            let passes = async {
                let mut outcome = self.pass(Key::from(&*name)).await;
                // The first may only have told the hub which driver is used.
                if matches!(outcome, Ok(Some(Duration::ZERO))) {
                    outcome = self.pass(Key::from(&*name)).await;
                }
                // No pass gets further than asking for a token, since only the hub can sign one.
                outcome
                    .map(drop)
                    .or_else(|error| if rehearsal::created("TokenRequest").is_empty() { Err(error) } else { Ok(()) })
            };
            rehearsals.run(&Cause::new("ManagedClusterAddOn", key(self.cluster, &name)), passes).await;
        }
    }
}
