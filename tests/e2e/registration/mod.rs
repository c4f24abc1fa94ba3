//! The agent's registration half.

mod addon_certificates;
mod addon_health;
mod addon_tokens;
mod aws_irsa;
mod halves;
mod hosted;
mod inventory;
mod joining;
mod multiple_hubs;
mod plan;
mod rotation;
mod starting_over;
mod status;
mod stuck_requests;
mod support;
