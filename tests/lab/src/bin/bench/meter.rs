//! A process's memory and CPU time, from `/proc`.

use std::fs;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};

const SAMPLE_PERIOD: Duration = Duration::from_millis(20);

/// In mebibytes.
#[derive(Default)]
pub struct Peaks {
    pub resident: f64,
    pub anonymous: f64,
}

/// The kernel keeps the peak of resident memory but not that of its anonymous part, so a thread samples it.
pub struct Meter {
    pid: u32,
    stop: mpsc::Sender<()>,
    sampler: JoinHandle<Result<Peaks>>,
}

impl Meter {
    pub fn start(pid: u32) -> Self {
        let (stop, stopped) = mpsc::channel();
        let sampler = thread::spawn(move || {
            let mut peaks = Peaks::default();
            loop {
                let last = stopped.recv_timeout(SAMPLE_PERIOD) != Err(RecvTimeoutError::Timeout);
                let status = read(pid, "status")?;
                peaks.resident = peaks.resident.max(mebibytes(&status, "VmHWM:")?);
                peaks.anonymous = peaks.anonymous.max(mebibytes(&status, "RssAnon:")?);
                if last {
                    return Ok(peaks);
                }
            }
        });
        Self { pid, stop, sampler }
    }

    /// User and system time of all threads so far.
    pub fn cpu_time(&self) -> Result<Duration> {
        let ticks = cpu_ticks(&read(self.pid, "stat")?).context("/proc/PID/stat has no CPU times")?;
        Ok(Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()))
    }

    pub fn anonymous_now(&self) -> Result<f64> {
        mebibytes(&read(self.pid, "status")?, "RssAnon:")
    }

    pub fn descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.pid)).context("list the open files")?.count())
    }

    pub fn finish(self) -> Result<Peaks> {
        drop(self.stop);
        self.sampler.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn read(pid: u32, file: &str) -> Result<String> {
    let path = format!("/proc/{pid}/{file}");
    fs::read_to_string(&path).with_context(|| format!("read {path}"))
}

fn mebibytes(status: &str, label: &str) -> Result<f64> {
    let field = status.lines().find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"));
    Ok(field.with_context(|| format!("/proc/PID/status has no {label}"))?.trim().parse::<f64>()? / 1024.0)
}

/// Fields 14 and 15. The second is the program's name in parentheses, which may hold anything.
fn cpu_ticks(stat: &str) -> Option<u64> {
    stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2).map(|ticks| ticks.parse::<u64>().ok()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_is_user_plus_system_whatever_the_program_is_called() {
        assert_eq!(cpu_ticks("7 (a) b) S 1 7 7 0 -1 4194304 90 0 0 0 310 45 1000 2000 20 0 1"), Some(355));
    }

    #[test]
    fn memory_that_a_process_has_filled_shows_in_both_peaks() {
        let meter = Meter::start(std::process::id());
        let _filled = std::hint::black_box(vec![1_u8; 64 << 20]);
        let Peaks { resident, anonymous } = meter.finish().unwrap();
        assert!(64.0 <= anonymous && anonymous <= resident && resident < 1024.0, "{anonymous} of {resident}");
    }
}
