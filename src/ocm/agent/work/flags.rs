//! The work half's flags, and what they mean once checked.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail, ensure};

use crate::{
    ocm::agent::{Settings, gates},
    runtime::{
        brake,
        flags::{self, no_effect, not_built},
    },
};

/// The Go agent's way to say "never".
const HUNDRED_YEARS: Duration = Duration::from_hours(876_000);

#[derive(clap::Args)]
#[command(next_help_heading = "Work")]
// Every object is watched, and Go does not use its codecs either.
#[command(args(["max-feedback-watch", "cloudevents-client-codecs"].map(no_effect)))]
#[command(arg(not_built("cloudevents-client-id", "", "CloudEvents transports")))]
#[group(id = "work")]
pub struct Flags {
    /// How works arrive; only kube is supported
    #[arg(long, value_name = "DRIVER", default_value = "kube")]
    workload_source_driver: String,
    /// Kubeconfig of the hub that works come from
    #[arg(long, value_name = "FILE", default_value = "/spoke/hub-kubeconfig/kubeconfig")]
    workload_source_config: PathBuf,
    /// Works to reconcile at once
    #[arg(long, value_name = "COUNT", default_value_t = 10, allow_negative_numbers = true)]
    workload_agent_workers: i32,
    /// How often to read objects that the agent may not watch
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = flags::duration)]
    status_sync_interval: Duration,
    /// Put back objects that others delete or edit
    #[arg(long, default_value = "true")]
    repair_drift: bool,
    /// With gate `RawFeedbackJsonString`: the longest JSON value to report
    #[arg(long, value_name = "BYTES", default_value_t = 1024)]
    max_json_raw_length: usize,
    /// How long a work may be missing from the hub before its objects are deleted
    #[arg(long = "appliedmanifestwork-eviction-grace-period", value_name = "DURATION")]
    #[arg(default_value = "60m", value_parser = flags::duration)]
    eviction_grace_period: Duration,
    #[command(flatten)]
    brake: brake::Flags,
}

pub struct Options {
    pub source: PathBuf,
    pub workers: usize,
    pub poll_period: Duration,
    pub repair_drift: bool,
    /// `None` reports no JSON values.
    pub max_raw_feedback: Option<usize>,
    /// `None` never evicts.
    pub eviction_grace: Option<Duration>,
    pub cache_executor_rights: bool,
    pub brake: brake::Flags,
}

impl Flags {
    pub(in crate::ocm::agent) fn read(self, settings: &Settings) -> Result<Options> {
        let Self {
            workload_source_driver,
            workload_source_config,
            workload_agent_workers,
            status_sync_interval,
            repair_drift,
            max_json_raw_length,
            eviction_grace_period,
            brake,
        } = self;
        match workload_source_driver.as_str() {
            "kube" => {}
            driver @ ("grpc" | "mqtt" | "pubsub") => {
                bail!(
                    "--workload-source-driver={driver} is not supported: deckhand has no CloudEvents transport, so use kube"
                )
            }
            driver => bail!("--workload-source-driver={driver} is unknown: use kube"),
        }
        ensure!(workload_agent_workers >= 1, "--workload-agent-workers must be at least 1");
        Ok(Options {
            source: workload_source_config,
            workers: workload_agent_workers.try_into()?,
            poll_period: status_sync_interval.max(Duration::from_secs(1)),
            repair_drift,
            max_raw_feedback: settings.gates.is_on(gates::RAW_FEEDBACK).then_some(max_json_raw_length),
            eviction_grace: Some(eviction_grace_period).filter(|grace| *grace < HUNDRED_YEARS),
            cache_executor_rights: settings.gates.is_on(gates::EXECUTOR_CACHES),
            brake,
        })
    }
}
