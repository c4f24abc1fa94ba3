//! The deletion brake on evictions.

use std::ops::Range;

use lab::{Agent, consistently, eventually};

use super::fixtures::*;
use crate::brake::{A_WHILE, Brake, release};

fn names(numbers: Range<usize>) -> impl Iterator<Item = String> {
    numbers.map(|number| format!("app-{number}"))
}

fn deliver(agent: &Agent, numbers: Range<usize>) {
    names(numbers).for_each(|name| drop(agent.deliver(&name, &spec(&[&agent.settings(&name, "1")]))));
}

fn delivered(agent: &Agent) -> usize {
    names(0..10).filter(|name| agent.find(&agent.settings(name, "1")).is_some()).count()
}

fn with_eight_works(mut agent: Agent, namespace: &str) -> (Agent, Brake) {
    agent.flag("--appliedmanifestwork-eviction-grace-period=1s").flag(&format!("--namespace={namespace}"));
    deliver(agent.start().wait_joined(), 0..8);
    (agent, Brake::new(namespace, "work-agent-brake-works"))
}

#[test]
fn works_that_a_hub_has_lost_stay_until_they_return_or_are_released() {
    // The stock role allows Events only there, and any other agent in that namespace would share the Lease.
    let alone = Agent::new(&lab::Lab::start().unwrap(), crate::BINARY);
    let (mut agent, brake) = with_eight_works(alone, lab::AGENT_NAMESPACE);
    agent.terminate();
    names(0..7).for_each(|name| agent.vanish(&name));
    let command = brake.wait_held(agent.start().managed(), 7);
    agent.wait_log(&command);

    deliver(&agent, 0..4);
    deliver(&agent, 8..9);
    agent.withdraw("app-7");
    brake.wait_held(agent.managed(), 3);
    agent.restart();
    consistently(A_WHILE, "the three stay", || delivered(&agent) == 8);

    release(agent.managed(), &command);
    eventually("the three go", || delivered(&agent) == 5);
    brake.wait_free(agent.managed());
}

#[test]
fn works_that_are_seen_to_be_deleted_trip_nothing() {
    let agent = agent();
    let namespace = agent.lease_namespace();
    let (mut agent, brake) = with_eight_works(agent, &namespace);
    // Paused, it cannot put its finalizer back, so it learns of each deletion only from the watch.
    agent.process().signal(lab::Signal::STOP);
    names(0..7).for_each(|name| agent.vanish(&name));
    agent.process().signal(lab::Signal::CONT);
    agent.withdraw("app-7");
    eventually("all are gone", || delivered(&agent) == 0);
    assert_eq!(agent.managed().get(&brake.path()), None);
}
