//! Open Cluster Management: the agent that joins a hub, and the operator that runs the agent.

pub mod agent;
pub mod api;
mod arn;
mod doctor;
mod gates;
mod hub_rights;
pub mod klusterlet;
mod preview;
mod process;
mod tls_profile;
mod update;
