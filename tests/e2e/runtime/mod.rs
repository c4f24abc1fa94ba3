//! What every role shares, seen through the agent.

mod command_line;
mod config_file;
mod credentials;
mod health;
mod kubeconfig;
mod leader_election;
mod logs_and_events;
mod metrics;
mod network;
pub mod support;
mod tls_profile;
