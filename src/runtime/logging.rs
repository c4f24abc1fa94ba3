//! Text or JSON logs on standard error, steered by klog's and zap's flags.

use std::io::{self, IsTerminal as _};

use anyhow::{Result, bail};
use clap::{Arg, ValueEnum};
use tracing::Level;
use tracing_subscriber::{Layer as _, filter::Targets, layer::SubscriberExt as _, util::SubscriberInitExt as _};

use super::flags::{no_effect, no_effect_switch, not_built};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Logging", args(compatible_flags().map(|flag| flag.global(true))))]
#[group(id = "logging")]
pub struct Flags {
    /// Verbosity: 4 adds decisions and retries, 6 every request
    #[arg(short = 'v', long = "v", value_name = "LEVEL", default_value_t = 0, global = true)]
    verbosity: u32,
    /// How log lines are written
    #[arg(long, alias = "zap-encoder", value_name = "FORMAT", default_value = "text", global = true)]
    logging_format: Format,
    #[arg(long, hide = true, value_parser = zap_level, global = true)]
    zap_log_level: Option<Level>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    #[value(alias = "console")]
    Text,
    Json,
}

fn compatible_flags() -> impl Iterator<Item = Arg> {
    let values = [
        "vmodule",
        "log-flush-frequency",
        "stderrthreshold",
        "log-backtrace-at",
        "log-file-max-size",
        "zap-stacktrace-level",
        "zap-time-encoding",
    ];
    let switches = [
        "logtostderr",
        "alsologtostderr",
        "add-dir-header",
        "skip-headers",
        "skip-log-headers",
        "one-output",
        "zap-devel",
    ];
    let files = ["log-file", "log-dir"].map(|name| not_built(name, "", "logging to files"));
    values.map(no_effect).into_iter().chain(switches.map(no_effect_switch)).chain(files)
}

fn zap_level(text: &str) -> Result<Level> {
    Ok(match (text.to_ascii_lowercase().as_str(), text.parse::<u32>()) {
        ("error" | "panic", _) => Level::ERROR,
        ("info", _) => Level::INFO,
        ("debug", _) | (_, Ok(1..6)) => Level::DEBUG,
        (_, Ok(6..)) => Level::TRACE,
        _ => bail!("write debug, info, error or a number above zero"),
    })
}

impl Flags {
    /// For a command that prints a result: only warnings, unless more is asked for.
    pub fn quiet(self) -> Self {
        let zap_log_level = self.zap_log_level.or((self.verbosity == 0).then_some(Level::WARN));
        Self { zap_log_level, ..self }
    }
}

pub fn init(Flags { verbosity, logging_format, zap_log_level }: Flags) {
    let level = zap_log_level.unwrap_or(match verbosity {
        0..4 => Level::INFO,
        4..6 => Level::DEBUG,
        6.. => Level::TRACE,
    });
    // Libraries stay silent at every level: some of them log whole replies, Secrets included.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    let lines = match logging_format {
        Format::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(ours).with(lines).init();
}
