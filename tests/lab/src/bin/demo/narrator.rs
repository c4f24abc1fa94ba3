//! How the demo's output looks.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stdout};
use std::path::Path;
use std::time::Duration;

use clap::builder::styling::Style;

/// A reader that has gone away, such as `head`, is no reason to stop.
pub fn line(text: impl Display) {
    writeln!(stdout(), "{text}").ok();
}

pub fn step(title: impl Display) {
    let plain = !stdout().is_terminal() || std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let style = if plain { Style::new() } else { Style::new().bold() };
    line(format_args!("\n{style}==> {title}{style:#}"));
}

pub fn detail(text: impl Display) {
    line(format!("    {text}").trim_end());
}

pub fn error(error: &anyhow::Error) {
    eprintln!("error: {error:#}");
}

pub fn duration(duration: Duration) -> String {
    match duration.as_millis() {
        milliseconds @ ..1000 => format!("{milliseconds} ms"),
        _ => format!("{:.1} s", duration.as_secs_f64()),
    }
}

/// Relative to the current folder, if it lies there.
pub fn path(path: &Path) -> String {
    let here = std::env::current_dir().ok().filter(|here| here.parent().is_some());
    here.and_then(|here| path.strip_prefix(here).ok()).unwrap_or(path).display().to_string()
}

/// A path as one word of a command to paste.
pub fn shell_word(path: &Path) -> String {
    let text = path.display().to_string();
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
