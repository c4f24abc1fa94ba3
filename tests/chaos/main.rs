//! Each role goes through one story under faults, and must end each step where it does without them.
//!
//! `CHAOS_SEED` orders the faults, `CHAOS_FIRST` and `CHAOS_RUNS` choose among a role's runs, and `CHAOS_FAULT` keeps
//! only the faults whose names begin with it.

// Lets clippy see the helpers as test code.
#![cfg(test)]

mod agent;
mod alibaba;
mod disk_config;
mod fault;
mod gce;
mod klusterlet;
mod run;
mod state;

use std::{
    env,
    panic::{AssertUnwindSafe, catch_unwind},
};

use lab::{ControlPlane, Gateway, Process, cloud::Calls};
use serde_json::Value;

use self::{fault::Fault, run::Run};

const BINARY: &str = env!("CARGO_BIN_EXE_deckhand");

/// A role, a world of its own, and a story. All of the role's requests pass through [`Self::calls`].
trait Scenario: Sync {
    const STEPS: &[&str];

    fn new() -> Self;

    fn calls(&self) -> &Calls;

    fn gateways(&self) -> Vec<&Gateway>;

    /// The one whose API server is restarted.
    fn cluster(&self) -> &ControlPlane;

    /// Comes before the first process, in a run that will have two.
    fn elect_leaders(&mut self);

    fn spawn(&self, name: &str) -> Process;

    /// Does what a user would. It may wait for a webhook, but not for a controller.
    fn act(&self, step: &str);

    /// Tells when the run without faults has got through a step, and so keeps that run honest.
    fn is_done(&self, step: &str, state: &Value) -> bool;

    /// All that the role makes, without what differs from run to run.
    fn state(&self) -> Value;
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn number(name: &str) -> Option<usize> {
    setting(name).map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

fn withstands_faults<S: Scenario>() {
    let (seed, only) = (number("CHAOS_SEED").unwrap_or(1), setting("CHAOS_FAULT").unwrap_or_default());
    let reference = Run::<S>::without_faults();
    let mut faults: Vec<_> = reference.iter().enumerate().map(|(step, seen)| Fault::all(seen, seed, step)).collect();
    faults.iter_mut().for_each(|of_step| of_step.retain(|fault| format!("{fault:?}").starts_with(&only)));
    let runs = faults.iter().map(Vec::len).max().unwrap_or(0);
    let chosen = (1..=runs).skip_while(|run| Some(*run) < number("CHAOS_FIRST"));

    let (role, mut planned, mut struck, mut failed) = (std::any::type_name::<S>(), 0, 0, Vec::new());
    for run in chosen.take(number("CHAOS_RUNS").unwrap_or(runs)) {
        let of_run: Vec<_> = faults.iter().map(|of_step| of_step.get(run - 1).copied()).collect();
        println!("{role}, seed {seed}, run {run} of {runs}: {:?}", S::STEPS.iter().zip(&of_run).collect::<Vec<_>>());
        planned += of_run.iter().flatten().count();
        // One finding must not hide the next.
        match catch_unwind(AssertUnwindSafe(|| Run::<S>::under(&of_run, &reference))) {
            Ok(count) => struck += count,
            Err(_) => failed.push(run),
        }
    }
    assert!(failed.is_empty(), "runs {failed:?} failed: repeat one with FIRST=n RUNS=1");
    // A fault waits for the nth write, and a run can get by with fewer than the first did.
    println!("{role}: {struck} of {planned} faults struck");
    assert!(struck * 2 > planned, "too few faults struck to prove anything");
}

#[test]
fn gce() {
    withstands_faults::<gce::Story>();
}

#[test]
fn alibaba() {
    withstands_faults::<alibaba::Story>();
}

#[test]
fn agent() {
    withstands_faults::<agent::Story>();
}

#[test]
fn klusterlet() {
    withstands_faults::<klusterlet::Story>();
}

#[test]
fn disk_config() {
    withstands_faults::<disk_config::Story>();
}
