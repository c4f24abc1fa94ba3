//! Runs users' expressions in a child process, where a panic, a stack overflow or an endless loop costs only that
//! child. It also keeps the interpreters out of the agent's resident memory.
//!
//! A request is two lines of JSON, the task with its expression and then the object. The reply is one line.

mod child;
mod process;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::sleep};

pub use self::child::serve;
use self::process::{Ending, Process};
use super::jq::Integers;

const MAX_EXPRESSION_BYTES: usize = 16 * 1024;
const MAX_NESTING: usize = 100;
/// CPU time and not wall time, so that a throttled agent reaches the same verdicts.
const MAX_EXPRESSION_CPU: Duration = Duration::from_secs(1);
const MAX_OBJECT_CPU: Duration = Duration::from_secs(10);
const MAX_HEAP_MIB: usize = 128;
const MAX_STACK_MIB: usize = 16;
/// The exit code of a child that has stopped itself at `MAX_EXPRESSION_CPU`.
const OUT_OF_TIME: i32 = 75;
const MAX_IDLE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum Task {
    /// CEL that gives a bool.
    Test,
    /// CEL that gives a string.
    Message { result: bool },
    /// A jq path. It gives the object without the values there.
    Delete(Integers),
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The expression is wrong for this object, and would fail the same way again. The text never quotes the object.
    #[error("{0}")]
    Expression(String),
    /// It ran out of CPU time or memory. That depends on the machine too, so another try may succeed.
    #[error("{0}")]
    Exhausted(String),
    /// No fault of the expression.
    #[error("{0}")]
    Sandbox(String),
}

#[derive(Deserialize, Serialize)]
struct Reply {
    outcome: Result<Value, String>,
    cpu: Duration,
}

/// Holds the child between requests. Callers take turns, one expression at a time.
type Slot = Mutex<Option<Process>>;

#[derive(Default)]
pub struct Sandbox(Arc<Slot>);

impl Sandbox {
    pub fn allowance(&self) -> Allowance<'_> {
        Allowance { sandbox: self, cpu: MAX_OBJECT_CPU, is_provisional: false }
    }

    async fn ask(&self, task: Task, expression: &str, object: &Value) -> Result<Reply, Failure> {
        let lost = |error| Failure::Sandbox(format!("cannot run the evaluator process: {error:#}"));
        let mut slot = self.0.lock().await;
        let request = format!("{}\n{object}\n", json!([task, expression]));
        loop {
            // Out of the slot while it works: if this future is dropped, no later caller can read a stale reply.
            let is_fresh = slot.is_none();
            let mut process = slot.take().map_or_else(Process::start, Ok).map_err(lost)?;
            let problem = match process.exchange(&request).await {
                Ok(reply) => {
                    *slot = Some(process);
                    if is_fresh {
                        tokio::spawn(stop_when_idle(Arc::downgrade(&self.0), slot.as_ref().and_then(Process::id)));
                    }
                    return Ok(reply);
                }
                Err(Ending::OutOfTime) => format!("it needs more than {MAX_EXPRESSION_CPU:?} of CPU time"),
                // What ended a used child may have happened before this request.
                Err(_) if !is_fresh => continue,
                Err(Ending::Crashed) => {
                    format!("it recurses too deeply, needs more than {MAX_HEAP_MIB} MiB, or breaks the interpreter")
                }
                Err(Ending::Lost(error)) => return Err(lost(error)),
            };
            return Err(Failure::Exhausted(problem));
        }
    }
}

async fn stop_when_idle(slot: Weak<Slot>, id: Option<u32>) {
    let mut wait = MAX_IDLE;
    while !wait.is_zero() {
        sleep(wait).await;
        let Some(slot) = slot.upgrade() else { return };
        let mut slot = slot.lock().await;
        let Some(process) = slot.as_ref().filter(|process| process.id() == id) else { return };
        wait = MAX_IDLE.saturating_sub(process.idle_for());
        if let Some(process) = slot.take_if(|_| wait.is_zero()) {
            drop(slot);
            process.stop().await;
        }
    }
}

/// The CPU time that the expressions of one object share.
pub struct Allowance<'a> {
    sandbox: &'a Sandbox,
    cpu: Duration,
    is_provisional: bool,
}

impl Allowance<'_> {
    pub async fn run(&mut self, task: Task, expression: &str, object: &Value) -> Result<Value, Failure> {
        let outcome = self.spend(task, expression, object).await;
        self.is_provisional |= matches!(outcome, Err(Failure::Exhausted(_) | Failure::Sandbox(_)));
        outcome
    }

    /// Whether something failed that may succeed later with the same inputs.
    pub fn is_provisional(&self) -> bool {
        self.is_provisional
    }

    async fn spend(&mut self, task: Task, expression: &str, object: &Value) -> Result<Value, Failure> {
        check_size(expression).map_err(Failure::Expression)?;
        if self.cpu.is_zero() {
            let problem = format!("the expressions before it used up this object's {MAX_OBJECT_CPU:?} of CPU time");
            return Err(Failure::Exhausted(problem));
        }
        let reply = self.sandbox.ask(task, expression, object).await;
        self.cpu = self.cpu.saturating_sub(match &reply {
            Ok(reply) => reply.cpu,
            Err(Failure::Sandbox(_)) => Duration::ZERO,
            Err(_) => MAX_EXPRESSION_CPU,
        });
        reply?.outcome.map_err(Failure::Expression)
    }
}

fn check_size(expression: &str) -> Result<(), String> {
    if expression.len() > MAX_EXPRESSION_BYTES {
        return Err(format!("it is longer than {MAX_EXPRESSION_BYTES} bytes"));
    }
    let mut depth = 0_usize;
    for byte in expression.bytes() {
        match byte {
            b'(' | b'[' | b'{' if depth == MAX_NESTING => return Err(format!("it nests over {MAX_NESTING} brackets")),
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_and_nesting_are_limited() {
        let nested = |depth| format!("{}1{}", "(".repeat(depth), ")".repeat(depth));
        let cases = [
            ("1".repeat(16384), Ok(())),
            ("1".repeat(16385), Err("it is longer than 16384 bytes".into())),
            (nested(100).repeat(2), Ok(())),
            (nested(101), Err("it nests over 100 brackets".into())),
        ];
        for (expression, expected) in cases {
            assert_eq!(check_size(&expression), expected);
        }
    }
}
