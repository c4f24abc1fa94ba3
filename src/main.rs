//! One small static binary that stands in for Go Kubernetes controllers.

mod cli;
mod cloud;
mod disk_config;
mod doctor;
#[cfg(test)]
mod fuzz;
mod node_servant;
mod ocm;
mod plan;
mod runtime;

use std::process::ExitCode;

fn main() -> ExitCode {
    match cli::run(std::env::args_os().collect()) {
        Ok(code) => code,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
