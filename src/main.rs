//! One small static binary that stands in for Go Kubernetes controllers.

mod cli;
mod node_servant;
mod ocm;
mod runtime;

use std::process::ExitCode;

fn main() -> ExitCode {
    match cli::run(std::env::args_os().collect()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
