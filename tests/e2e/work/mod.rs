//! ManifestWorks, through the agent.

mod applying;
mod brake;
mod deletion;
mod drift;
mod eviction;
mod executors;
mod failures;
mod fixtures;
mod kinds;
mod limits;
mod ownership;
mod plan;
mod steady_state;
mod strategies;
mod takeover;
