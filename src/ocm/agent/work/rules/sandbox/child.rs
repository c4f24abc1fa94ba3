//! The child's side: `deckhand evaluate`.

use std::{
    io::{self, Write as _},
    process,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use anyhow::Result;
use rustix::{
    process::{DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit},
    time::{ClockId, clock_gettime},
};
use serde_json::Value;

use super::{
    super::{cel, jq},
    MAX_EXPRESSION_CPU, MAX_HEAP_MIB, MAX_STACK_MIB, OUT_OF_TIME, Reply, Task,
};

const MIB: usize = 1 << 20;
const CPU_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// Answers requests until the agent closes the pipe.
pub fn serve() -> Result<()> {
    // A crash is routine here, and a core file would hold the object.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let wanted = u64::try_from((MAX_HEAP_MIB + MAX_STACK_MIB) * MIB)?;
    let limit = Some(getrlimit(Resource::Data).current.map_or(wanted, |inherited| inherited.min(wanted)));
    setrlimit(Resource::Data, Rlimit { current: limit, maximum: limit })?;

    let (mut lines, mut replies) = (io::stdin().lines(), io::stdout().lock());
    while let (Some(task), Some(object)) = (lines.next(), lines.next()) {
        let (task, expression) = serde_json::from_str(&task?)?;
        let reply = supervise(task, expression, object?)?;
        writeln!(replies, "{}", serde_json::to_string(&reply)?)?;
    }
    Ok(())
}

/// `RLIMIT_CPU` counts only whole seconds since the process began, so this thread watches the clock for another.
fn supervise(task: Task, expression: String, object: String) -> Result<Reply> {
    let start = cpu_time()?;
    let (sender, receiver) = mpsc::sync_channel(1);
    let worker = thread::Builder::new()
        .stack_size(MAX_STACK_MIB * MIB)
        .spawn(move || drop(sender.send(perform(task, &expression, &object))))?;
    loop {
        let answer = receiver.recv_timeout(CPU_CHECK_INTERVAL);
        let cpu = cpu_time()?.saturating_sub(start);
        match answer {
            Ok(outcome) => {
                // Its stack counts against the memory limit until it has ended.
                let _ = worker.join();
                return Ok(Reply { outcome, cpu });
            }
            // It panicked. End as a release build would have.
            Err(RecvTimeoutError::Disconnected) => process::abort(),
            Err(RecvTimeoutError::Timeout) if cpu > MAX_EXPRESSION_CPU => process::exit(OUT_OF_TIME),
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
}

fn perform(task: Task, expression: &str, object: &str) -> Result<Value, String> {
    let object = serde_json::from_str(object).map_err(|_| "the object is nested too deeply")?;
    match task {
        Task::Test => cel::test(expression, object).map(Value::Bool),
        Task::Message { result } => cel::message(expression, object, result).map(Value::String),
        Task::Delete(integers) => jq::delete(expression, object, integers),
    }
}

fn cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}
