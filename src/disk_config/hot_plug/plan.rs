//! What one namespace's running pods still need, to have their extra disks.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;

use crate::disk_config::{
    names,
    observed::{Claim, Holder, Job, Outcome, Phase, Pod, age},
};

/// Before a failed holder is replaced, or a failed Job. For Jobs it doubles with each failure.
const PAUSE: Duration = Duration::from_secs(30);
/// Long enough to make a disk, attach it and pull the image.
const TIME_TO_START: Duration = Duration::from_mins(2);

#[derive(Clone, Default)]
pub struct Observed {
    pub pods: Vec<Arc<Pod>>,
    pub holders: Vec<Arc<Holder>>,
    pub extras: Vec<Arc<Claim>>,
    pub jobs: Vec<Arc<Job>>,
}

#[derive(Debug, PartialEq)]
pub enum Change {
    Mount { pod: Arc<Pod>, holder: Arc<Holder>, job: String },
    Hold { pod: Arc<Pod>, claim: Arc<Claim> },
    Release(Arc<Holder>),
    Stuck { pod: Arc<Pod>, holder: Arc<Holder> },
    LookAgain(Duration),
}

/// Changes to holders that exist come first: until a mount is back, writes miss the disk.
pub fn plan(Observed { pods, holders, extras, jobs }: &Observed, now: Timestamp) -> Vec<Change> {
    let by_uid: HashMap<&str, &Arc<Pod>> = pods.iter().map(|pod| (pod.uid.as_str(), pod)).collect();
    let tend = |holder: &Arc<Holder>| match (by_uid.get(holder.pod_uid.as_str()), holder.phase) {
        (_, Phase::Deleting) => None,
        (None, _) => Some(Change::Release(holder.clone())),
        (Some(pod), _) if pod.phase == Phase::Ended => Some(Change::Release(holder.clone())),
        (Some(_), Phase::Ended) => Some(after(PAUSE, holder.created, now, Change::Release(holder.clone()))),
        (Some(pod), _) => mount(pod, holder, jobs, now),
    };
    let stuck = |holder: &Arc<Holder>| {
        let pod = by_uid.get(holder.pod_uid.as_str()).filter(|pod| pod.phase.is_live())?;
        let change = Change::Stuck { pod: Arc::clone(pod), holder: holder.clone() };
        match holder.phase {
            Phase::Ended => Some(change),
            Phase::Deleting => None,
            _ => holder.container.is_none().then(|| after(TIME_TO_START, holder.created, now, change)),
        }
    };
    let mut changes: Vec<_> = holders.iter().filter_map(tend).chain(holders.iter().filter_map(stuck)).collect();

    let mut by_parent = HashMap::<&str, Vec<&Arc<Claim>>>::new();
    for claim in extras.iter().filter(|claim| !claim.is_deleting) {
        // A disk that Discoblocks mounted by hand must not be given to kubelet as well.
        if let Some(place) = claim.place.as_ref().filter(|place| place.mount_point.is_some()) {
            by_parent.entry(&place.parent).or_default().push(claim);
        }
    }
    let held: HashSet<_> = holders.iter().map(|holder| (&holder.pod_uid, &holder.claim)).collect();
    for pod in pods.iter().filter(|pod| pod.phase.is_live() && pod.node.is_some()) {
        let family = pod.claims.iter().filter_map(|first| by_parent.get(first.as_str())).flatten();
        let missing =
            family.filter(|claim| !pod.claims.contains(&claim.name) && !held.contains(&(&pod.uid, &claim.name)));
        changes.extend(missing.map(|claim| Change::Hold { pod: pod.clone(), claim: Arc::clone(claim) }));
    }
    changes
}

fn mount(pod: &Arc<Pod>, holder: &Arc<Holder>, jobs: &[Arc<Job>], now: Timestamp) -> Option<Change> {
    let source = holder.container.as_ref()?;
    if !pod.phase.is_live() || pod.containers.iter().all(|container| holder.mounted_in.contains(container)) {
        return None;
    }
    let tries: Vec<_> = jobs.iter().filter(|job| job.source == *source && job.containers == pod.containers).collect();
    if tries.iter().any(|job| job.outcome != Some(Outcome::Failed)) {
        return None;
    }
    let last = tries.iter().max_by_key(|job| job.created);
    // The same try has the same name, so a lost reply makes no second Job.
    let prefix = format!("{source} {} {}", pod.containers.join(" "), last.map_or("", |job| &job.uid));
    let job = names::hashed(&prefix, &holder.claim, &holder.namespace);
    let change = Change::Mount { pod: pod.clone(), holder: holder.clone(), job };
    Some(match last {
        Some(last) => after(PAUSE * (1 << (tries.len() - 1).min(10)), last.created, now, change),
        None => change,
    })
}

fn after(pause: Duration, since: Timestamp, now: Timestamp, change: Change) -> Change {
    pause.checked_sub(age(since, now)).filter(|left| !left.is_zero()).map_or(change, Change::LookAgain)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::disk_config::observed::{
        Place,
        samples::{at, extra, pod},
    };

    fn holder(pod: &Pod, claim: &Claim) -> Holder {
        Holder {
            phase: Phase::Running,
            pod_uid: pod.uid.clone(),
            claim: claim.name.clone(),
            container: Some(format!("holder of {} for {}", claim.name, pod.name)),
            ..Holder::default()
        }
    }

    fn held(pod: Pod) -> Observed {
        let claim = extra("first", 1, "1Gi");
        let holders = vec![Arc::new(holder(&pod, &claim))];
        Observed { pods: vec![Arc::new(pod)], holders, extras: vec![Arc::new(claim)], jobs: Vec::new() }
    }

    #[test]
    fn a_disk_in_the_pods_spec_or_from_discoblocks_gets_no_holder() {
        let by_hand = Place { parent: "first".into(), index: Some(2), mount_point: None };
        let extras = [extra("first", 1, "1Gi"), Claim { place: Some(by_hand), ..extra("first", 2, "1Gi") }];
        let pod = Pod { claims: vec!["first".into(), extras[0].name.clone()], ..pod("db", "first") };
        let observed =
            Observed { pods: vec![Arc::new(pod)], extras: extras.map(Arc::new).into(), ..Observed::default() };
        assert_eq!(plan(&observed, at(0)), []);
    }

    #[test]
    fn a_holder_stays_until_its_pod_has_stopped_even_without_its_claim() {
        let in_phase =
            |phase| plan(&Observed { extras: Vec::new(), ..held(Pod { phase, ..pod("db", "first") }) }, at(0));
        assert!(matches!(in_phase(Phase::Running)[..], [Change::Mount { .. }]));
        assert_eq!(in_phase(Phase::Deleting), []);
        assert!(matches!(in_phase(Phase::Ended)[..], [Change::Release(_)]));
    }

    #[test]
    fn a_holder_that_does_not_start_is_reported_after_two_minutes() {
        let mut observed = held(pod("db", "first"));
        Arc::make_mut(&mut observed.holders[0]).container = None;
        assert_eq!(plan(&observed, at(100)), [Change::LookAgain(Duration::from_secs(20))]);
        assert!(matches!(plan(&observed, at(120))[..], [Change::Stuck { .. }]));
    }

    #[test]
    fn a_failed_job_is_followed_by_another_after_a_pause_that_doubles() {
        let mut observed = held(pod("db", "first"));
        let mut names = HashSet::new();
        for (now, pause) in [(0, 30), (30, 60), (90, 120)] {
            let [Change::Mount { pod, holder, job }] = &plan(&observed, at(now))[..] else { panic!("no Job at {now}") };
            assert!(names.insert(job.clone()));
            observed.jobs.push(Arc::new(Job {
                uid: job.clone(),
                created: at(now),
                source: holder.container.clone().unwrap(),
                containers: pod.containers.clone(),
                outcome: Some(Outcome::Failed),
                ..Job::default()
            }));
            assert_eq!(plan(&observed, at(now)), [Change::LookAgain(Duration::from_secs(pause))]);
        }
    }

    proptest! {
        #[test]
        fn applying_plans_ends_with_each_disk_in_each_running_pod(
            phases in prop::collection::vec(prop::sample::select(&[Phase::Running, Phase::Ended][..]), 0..4),
            disks in 0..3_u32,
        ) {
            let pods = phases.iter().enumerate().map(|(at, &phase)| Arc::new(Pod { phase, ..pod(&at.to_string(), "first") }));
            let extras = (1..=disks).map(|index| Arc::new(extra("first", index, "1Gi"))).collect();
            let mut world = Observed { pods: pods.collect(), extras, ..held(pod("gone", "first")) };
            for _ in 0..2 {
                for change in plan(&world, at(0)) {
                    match change {
                        Change::Hold { pod, claim } => world.holders.push(Arc::new(holder(&pod, &claim))),
                        Change::Release(gone) => world.holders.retain(|holder| *holder != gone),
                        Change::Mount { pod, holder, .. } => {
                            let holder = world.holders.iter_mut().find(|other| **other == holder).unwrap();
                            Arc::make_mut(holder).mounted_in.clone_from(&pod.containers);
                        }
                        Change::LookAgain(_) | Change::Stuck { .. } => prop_assert!(false, "nothing has failed"),
                    }
                }
            }
            prop_assert_eq!(plan(&world, at(0)), []);
            let running = phases.iter().filter(|phase| phase.is_live()).count();
            prop_assert_eq!(world.holders.len(), running * disks as usize);
        }
    }
}
