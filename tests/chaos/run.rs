//! One run through a story. It plays the kubelet too: a process that ends is started again.

use std::{thread, time::Duration};

use lab::{Gateway, PATIENCE, Process, Signal, cloud, object::assert_same, poll};
use serde_json::Value;

use crate::{
    Scenario,
    fault::{Fault, is_listing},
};

/// Longer than a first retry, so that a wrong one shows.
const QUIET: Duration = Duration::from_millis(1500);
const STALL: Duration = Duration::from_secs(2);

/// A step of the run without faults.
pub struct Seen {
    state: Value,
    pub writes: usize,
    pub listings: usize,
}

pub struct Run<S> {
    // They must end before the scenario's cluster goes back to its pool.
    crew: Crew,
    scenario: S,
}

#[derive(Default)]
struct Crew {
    working: Option<Process>,
    paused: Option<Process>,
    /// Kept for their logs.
    ended: Vec<Process>,
    started: usize,
    /// A fault that is yet to strike.
    armed: Option<(Fault, cloud::Fault)>,
}

impl Crew {
    /// Starts a process if none runs, and carries out a fault whose write has come.
    fn tend(&mut self, scenario: &impl Scenario) {
        if let Some((fault, trap)) = self.armed.take_if(|(_, trap)| trap.hits() > 0) {
            match fault {
                Fault::Kill(_) => self.working.iter_mut().for_each(Process::kill),
                Fault::PauseLeader(_) => {
                    self.working.iter_mut().for_each(|leader| leader.signal(Signal::STOP));
                    self.ended.extend(std::mem::replace(&mut self.paused, self.working.take()).map(killed));
                }
                _ => {}
            }
            trap.clear();
        }
        self.ended.extend(self.working.take_if(|process| process.exit_status().is_some()));
        if self.working.is_none() {
            self.started += 1;
            assert!(self.started < 30, "the process keeps ending");
            self.working = Some(scenario.spawn(&format!("process-{}", self.started)));
        }
    }
}

fn killed(mut process: Process) -> Process {
    process.kill();
    process
}

impl<S: Scenario> Run<S> {
    pub fn without_faults() -> Vec<Seen> {
        let mut run = Self { crew: Crew::default(), scenario: S::new() };
        let seen = S::STEPS.iter().map(|step| {
            run.scenario.calls().forget();
            run.act(step);
            let state = run.settle(|scenario, state| scenario.is_done(step, state));
            assert!(run.scenario.is_done(step, &state), "even without faults, {step:?} ends in {state:#}");
            let calls = run.scenario.calls().all();
            let [writes, listings] = [|call: &cloud::Call| call.mutating, is_listing]
                .map(|counts| calls.iter().filter(|call| counts(call)).count());
            Seen { state, writes, listings }
        });
        seen.collect()
    }

    /// Gives each step its fault, and says how many struck.
    pub fn under(faults: &[Option<Fault>], reference: &[Seen]) -> usize {
        let (mut run, mut struck) = (Self { crew: Crew::default(), scenario: S::new() }, 0);
        if faults.iter().any(|fault| matches!(fault, Some(Fault::PauseLeader(_)))) {
            run.scenario.elect_leaders();
        }
        for ((step, fault), Seen { state: expected, .. }) in S::STEPS.iter().zip(faults).zip(reference) {
            let overdue = run.crew.paused.take();
            let trap = fault.and_then(|fault| fault.arm(run.scenario.calls()));
            run.crew.armed = fault.zip(trap.clone());
            run.act_under(step, *fault);
            run.expect(expected, &format!("after {step:?} under {fault:?}, the state"));
            run.crew.armed = None;
            struck += usize::from(fault.is_some() && trap.as_ref().is_none_or(|trap| trap.hits() > 0));
            run.scenario.calls().clear_faults();
            run.wake(overdue, expected);
        }
        let last = run.crew.paused.take();
        run.wake(last, &reference[reference.len() - 1].state);
        for process in run.crew.ended.iter().chain(&run.crew.working) {
            assert!(!process.log().contains("panicked"), "a process panicked");
        }
        struck
    }

    fn act(&mut self, step: &str) {
        let Self { crew, scenario } = self;
        thread::scope(|scope| {
            let user = scope.spawn(|| scenario.act(step));
            while !user.is_finished() {
                crew.tend(scenario);
                thread::sleep(Duration::from_millis(20));
            }
        });
    }

    fn act_under(&mut self, step: &str, fault: Option<Fault>) {
        let ending: fn(&Gateway) = match fault {
            Some(Fault::StallWatches) => Gateway::resume_watches,
            Some(Fault::ExpireWatches) => Gateway::expire_watches,
            _ => {
                self.act(step);
                if fault == Some(Fault::RestartApiServer) {
                    self.scenario.cluster().restart_api_server().unwrap();
                }
                return;
            }
        };
        self.scenario.gateways().into_iter().for_each(Gateway::stall_watches);
        self.act(step);
        thread::sleep(STALL);
        self.scenario.gateways().into_iter().for_each(ending);
    }

    /// The state once it is `wanted` and the writes have stopped, or else when patience runs out.
    fn settle(&mut self, is_wanted: impl Fn(&S, &Value) -> bool) -> Value {
        let Self { crew, scenario } = self;
        let mut unchanged = (0, std::time::Instant::now());
        let settled = poll(PATIENCE, || {
            crew.tend(scenario);
            let (state, writes) = (scenario.state(), scenario.calls().writes().len());
            if writes != unchanged.0 || !is_wanted(scenario, &state) {
                unchanged = (writes, std::time::Instant::now());
            }
            (unchanged.1.elapsed() >= QUIET).then_some(state)
        });
        settled.unwrap_or_else(|| {
            let state = scenario.state();
            assert!(!is_wanted(scenario, &state), "the writes never stop: {:#?}", scenario.calls().writes());
            state
        })
    }

    fn expect(&mut self, expected: &Value, what: &str) {
        assert_same(what, &self.settle(|_, state| state == expected), expected);
    }

    /// A leader that wakes past its lease must end. Only a write that it was handing to the kernel may still arrive.
    fn wake(&mut self, paused: Option<Process>, expected: &Value) {
        let Some(mut former) = paused else { return };
        let calls = self.scenario.calls();
        // The state can be right before the rival leads, if the last write was the one that was held.
        lab::eventually("the rival leads", || {
            self.crew.tend(&self.scenario);
            self.crew.working.as_ref().is_some_and(|rival| rival.log().contains(" leading "))
        });
        calls.wait_quiet(QUIET);
        let before = calls.writes().len();
        former.signal(Signal::CONT);
        assert_eq!(former.wait_exit().code(), Some(1));
        let late = &calls.writes()[before..];
        assert!(late.len() <= 1, "a former leader wrote {late:?}");
        late.iter().for_each(|write| println!("a former leader's last write: {write}"));
        self.crew.ended.push(former);
        self.expect(expected, "after a former leader woke, the state");
    }
}
