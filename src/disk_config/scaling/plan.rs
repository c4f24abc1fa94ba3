//! Which families of disks are worth a look, and what a look calls for.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;

use super::usage::Usage;
use crate::{
    disk_config::observed::{Claim, Config, Phase, Pod, Settings, age},
    runtime::quantity::Quantity,
};

/// kubelet measures a volume every one to two minutes.
const FRESH_FOR: Duration = Duration::from_mins(3);

/// A first claim and its extra claims, as one pod uses them.
pub struct Family {
    pub pod: Arc<Pod>,
    pub config: Arc<Config>,
    pub first: Arc<Claim>,
    pub extras: Vec<Arc<Claim>>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Grow(Quantity),
    Add {
        index: u32,
    },
    /// The kubelet has no recent figures for the disk.
    Unknown,
    /// The reason of a Warning Event, and its note.
    Warn(&'static str, String),
}

impl Family {
    fn members(&self) -> impl Iterator<Item = &Arc<Claim>> {
        [&self.first].into_iter().chain(&self.extras)
    }

    /// Earlier disks stay full for good, so only this one counts. One with a bad index comes last, to be noticed.
    pub fn newest(&self) -> &Arc<Claim> {
        let staying = self.extras.iter().filter(|claim| !claim.is_deleting);
        staying.max_by_key(|claim| claim.index()).unwrap_or(&self.first)
    }

    /// The settings, if nothing but its usage could keep the family from a step.
    pub fn due(&self, now: Timestamp) -> Option<&Settings> {
        let (settings, newest) = (self.config.settings.as_ref().ok()?, self.newest());
        let last = self.members().filter_map(|claim| claim.scaled_at).fold(self.pod.created, Timestamp::max);
        let is_managed = !self.first.is_deleting && self.first.has_finalizer && newest.has_finalizer;
        let is_ready = self.pod.phase.is_live() && newest.is_settled() && age(last, now) >= settings.cool_down;
        (is_managed && is_ready && !settings.is_paused).then_some(settings)
    }

    pub fn step(&self, usage: Option<Usage>, now: Timestamp) -> Option<Step> {
        let (settings, newest) = (self.due(now)?, self.newest());
        if let Err(fault) = newest.index() {
            return Some(Step::Warn("Failed to read the index", fault));
        }
        let Some(usage) = usage.filter(|usage| age(usage.taken, now) <= FRESH_FOR) else {
            // A pod that has not started may not have its volumes yet.
            return (self.pod.phase == Phase::Running).then_some(Step::Unknown);
        };
        // A figure from before the end of the last resize shows the old file system, which was full.
        let resized = newest.scaled_at.max(newest.status_written);
        if resized.is_some_and(|ended| usage.taken <= ended) || !usage.reaches(settings.trigger_percent) {
            return None;
        }

        let mut size = newest.request;
        size += settings.step;
        Some(if size == newest.request {
            Step::Warn("Failed to raise the size", "spec.policy.extendCapacity is zero".into())
        } else if settings.size_limit.is_none_or(|limit| size <= limit) {
            Step::Grow(size)
        } else if self.members().filter(|claim| !claim.is_deleting).count() < settings.disk_limit {
            // A claim that is being deleted may still be mounted, so its path is taken.
            let last = self.members().filter_map(|claim| claim.index().ok()).max().unwrap_or(0);
            Step::Add { index: last.saturating_add(1) }
        } else {
            let note = "the disk is filling: raise spec.policy.maximumCapacityOfDisk or maximumNumberOfDisks";
            Step::Warn("Reached the limits", note.into())
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        disk_config::observed::samples::{at, claim, config, extra, pod, size},
        runtime::patch,
    };

    const NOW: i64 = 1000;

    /// Grows by 1Gi to 3Gi, with two disks at most and a minute between steps.
    fn family(policy: &Value, first: Claim, extras: Vec<Claim>) -> Family {
        let mut all = json!({ "maximumCapacityOfDisk": "3Gi", "maximumNumberOfDisks": 2, "coolDown": "1m" });
        patch::apply(&mut all, policy);
        let (config, extras) = (config(&json!({ "policy": all })), extras.into_iter().map(Arc::new).collect());
        Family { pod: Arc::new(pod("db", "first")), config, first: Arc::new(first), extras }
    }

    fn full(percent: u64, taken: i64) -> Usage {
        Usage { used: percent, available: 100 - percent, taken: at(taken) }
    }

    fn step(family: &Family, percent: u64) -> Option<Step> {
        family.step(Some(full(percent, NOW)), at(NOW))
    }

    #[test]
    fn a_full_disk_grows_then_gets_a_neighbour_then_a_warning() {
        let plain = |request, extras| family(&json!({}), claim("first", request), extras);
        assert_eq!(step(&plain("1Gi", vec![]), 79), None);
        assert_eq!(step(&plain("1Gi", vec![]), 80), Some(Step::Grow(size("2Gi"))));
        assert_eq!(step(&plain("2Gi", vec![]), 80), Some(Step::Grow(size("3Gi"))));
        assert_eq!(step(&plain("2500Mi", vec![]), 80), Some(Step::Add { index: 1 }));
        assert_eq!(step(&plain("3Gi", vec![extra("first", 1, "1Gi")]), 80), Some(Step::Grow(size("2Gi"))));
        assert!(matches!(step(&plain("3Gi", vec![extra("first", 1, "3Gi")]), 80), Some(Step::Warn(..))));
        let going = Claim { is_deleting: true, ..extra("first", 1, "1Gi") };
        assert_eq!(step(&plain("3Gi", vec![going]), 80), Some(Step::Add { index: 2 }));
        let unlimited = family(&json!({ "maximumCapacityOfDisk": 0 }), claim("first", "5000Gi"), vec![]);
        assert_eq!(step(&unlimited, 80), Some(Step::Grow(size("5001Gi"))));
    }

    #[test]
    fn much_keeps_a_full_disk_as_it_is() {
        let first = || claim("first", "1Gi");
        let with = |first| family(&json!({}), first, vec![]);
        let beside = |extra| family(&json!({ "maximumNumberOfDisks": 9 }), claim("first", "3Gi"), vec![extra]);
        let of_pod = |pod| Family { pod: Arc::new(pod), ..with(first()) };
        for (why, family) in [
            ("paused", family(&json!({ "pause": true }), first(), vec![])),
            ("a young pod", of_pod(Pod { created: at(NOW - 59), ..pod("db", "first") })),
            ("a pod that is going", of_pod(Pod { phase: Phase::Deleting, ..pod("db", "first") })),
            ("cooling down", with(Claim { scaled_at: Some(at(NOW - 59)), ..first() })),
            ("being deleted", with(Claim { is_deleting: true, ..first() })),
            ("no finalizer", with(Claim { has_finalizer: false, ..first() })),
            ("a lagging resize", with(Claim { capacity: Some(size("10Gi")), ..claim("first", "13Gi") })),
            ("a driver at work", with(Claim { is_changing: true, ..first() })),
            ("an unbound extra", beside(Claim { phase: "Pending".into(), ..extra("first", 1, "1Gi") })),
            ("a lagging extra", beside(Claim { capacity: Some(size("1Gi")), ..extra("first", 1, "2Gi") })),
            ("a resize by someone else", with(Claim { status_written: Some(at(NOW)), ..first() })),
            ("a figure from before", with(Claim { scaled_at: Some(at(0)), status_written: Some(at(NOW)), ..first() })),
        ] {
            assert_eq!(step(&family, 91), None, "{why}");
        }
    }

    #[test]
    fn a_bad_node_selector_stops_no_growth() {
        let config = config(&json!({ "nodeSelector": { "matchExpressions": [{ "key": "cores", "operator": "Gt" }] } }));
        let family = Family { config, ..family(&json!({}), claim("first", "1Gi"), vec![]) };
        assert!(family.config.for_new_pods().is_err());
        assert_eq!(step(&family, 80), Some(Step::Grow(size("2Gi"))));
    }

    #[test]
    fn a_missing_or_stale_figure_only_warns() {
        let family = family(&json!({}), claim("first", "1Gi"), vec![]);
        for usage in [None, Some(full(99, NOW - 181))] {
            assert_eq!(family.step(usage, at(NOW)), Some(Step::Unknown));
        }
        let starting = Family { pod: Arc::new(Pod { phase: Phase::Pending, ..pod("db", "first") }), ..family };
        assert_eq!(starting.step(None, at(NOW)), None);
    }

    proptest! {
        #[test]
        fn a_disk_that_stays_full_steps_once_for_each_figure_and_ends_within_its_limits(
            (step, limit, disks) in (1..4_u32, 1..8_u32, 1..4_usize),
        ) {
            let policy = json!({
                "extendCapacity": format!("{step}Gi"),
                "maximumCapacityOfDisk": format!("{limit}Gi"),
                "maximumNumberOfDisks": disks,
            });
            let mut family = family(&policy, claim("first", "1Gi"), vec![]);
            for now in (NOW..).step_by(100) {
                let (usage, scaled_at) = (Some(full(100, now)), Some(at(now)));
                match family.step(usage, at(now)) {
                    Some(Step::Grow(size)) => {
                        let newest = Arc::make_mut(family.extras.last_mut().unwrap_or(&mut family.first));
                        (newest.request, newest.capacity, newest.scaled_at) = (size, Some(size), scaled_at);
                    }
                    Some(Step::Add { index }) => family.extras.push(Arc::new(Claim { scaled_at, ..extra("first", index, "1Gi") })),
                    Some(Step::Warn(..)) => break,
                    None | Some(Step::Unknown) => prop_assert!(false, "the family is stuck"),
                }
                prop_assert_eq!(family.step(usage, at(now + 99)), None);
            }
            prop_assert_eq!(family.members().count(), disks);
            let limit = size(&format!("{limit}Gi"));
            prop_assert!(family.members().all(|claim| claim.request <= limit));
        }
    }
}
