//! The Go program's command line, and what its values come to.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context as _, Result, bail, ensure};
use clap::Arg;
use ipnet::IpNet;
use tracing::warn;

use super::{account::Limits, config::Config};
use crate::{
    cloud::service::SweepFlags,
    plan::Mode,
    runtime::{
        brake,
        client::Rate,
        election,
        flags::{self, given, no_effect, no_effect_switch},
        queue::Batching,
    },
};

const CLB_BACKENDS: usize = 40;
const NLB_BACKENDS: usize = 200;
const NODES: usize = 100;
const ROUTES: usize = 50;
const SERVICE_WORKERS: usize = 3;
const SHORTEST_ROUTE_PERIOD: Duration = Duration::from_mins(1);

#[derive(clap::Args)]
#[command(args(idle_flags()))]
pub struct Flags {
    #[command(flatten)]
    pub(super) controllers: ControllerFlags,
    #[command(flatten)]
    pub(super) process: ProcessFlags,
    #[command(flatten)]
    pub(super) election: election::Flags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Process")]
pub struct ProcessFlags {
    /// Kubeconfig [default: KUBECONFIG, else the pod's account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<String>,
    /// Requests a second to the API server, for each of Nodes, Services and Events
    #[arg(long, value_name = "QPS", default_value_t = 20.0)]
    kube_api_qps: f64,
    /// Requests that may be sent at once after a rest
    #[arg(long, value_name = "COUNT", default_value_t = 30)]
    kube_api_burst: u32,
    /// Where /healthz is served, in plain HTTP; 0 turns it off
    #[arg(long, value_name = "ADDRESS", default_value = ":10258")]
    pub health_probe_bind_addr: String,
    /// Where /metrics is served, in plain HTTP; 0 turns it off
    #[arg(long, value_name = "ADDRESS", default_value = ":8080")]
    pub metrics_bind_addr: String,
}

impl ProcessFlags {
    pub fn rate(&self) -> Rate {
        Rate { qps: self.kube_api_qps, burst: self.kube_api_burst }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Controllers")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct ControllerFlags {
    /// The cloud config, in JSON or YAML; required
    #[arg(long, value_name = "FILE")]
    cloud_config: Option<String>,
    /// Which to run; service is the one for CLBs
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "node,route,service,nlb")]
    controllers: Vec<String>,
    /// Report what would change in each load balancer, change nothing, and exit
    #[arg(long)]
    dry_run: bool,
    /// Which of the API's hosts to call: vpc or public
    #[arg(long, default_value = "vpc")]
    network: String,
    /// Ask the metadata service for a session token first
    #[arg(long, default_value = "true")]
    enable_imdsv2: bool,
    /// Tries of one throttled call
    #[arg(long, value_name = "COUNT", default_value_t = 10)]
    max_throttling_retry_times: i64,

    /// Nodes in one call, up to 100
    #[arg(long, value_name = "COUNT", default_value_t = 100)]
    node_reconcile_batch_size: i64,
    /// Longest wait to fill a batch of Nodes or routes
    #[arg(long, value_name = "SECONDS", default_value_t = 1)]
    node_event_aggregation_wait_seconds: i64,
    /// Leave the source/destination check of new instances as it is
    #[arg(long)]
    skip_disable_source_dest_check: bool,

    /// Keep a route to each Node's pod range
    #[arg(long, default_value = "true")]
    configure_cloud_routes: bool,
    /// The range of all pods; required with routes
    #[arg(long, value_name = "CIDR")]
    cluster_cidr: Option<String>,
    /// Time between checks of the route tables; at least 1m
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration_from_zero)]
    route_reconciliation_period: Duration,
    /// Routes in one call, up to 50
    #[arg(long, value_name = "COUNT", default_value_t = 50)]
    route_reconcile_batch_size: i64,

    /// Backends in one call, up to 40 [default: 40 for a CLB, 200 for an NLB]
    #[arg(long, value_name = "COUNT")]
    sg_batch_size: Option<i64>,
    /// Calls under way for one Service
    #[arg(long, value_name = "COUNT", default_value_t = 10)]
    max_concurrent_actions: i64,
    /// Deprecated: set serviceMaxConcurrentReconciles in the cloud config [default: 3]
    #[arg(long, value_name = "COUNT")]
    concurrent_service_syncs: Option<i64>,
    #[command(flatten)]
    sweep: SweepFlags,
    #[command(flatten)]
    brake: brake::Flags,

    #[arg(long, hide = true)]
    allow_untagged_cloud: bool,
    #[arg(hide = true)]
    stray_words: Vec<String>,
}

fn idle_flags() -> impl Iterator<Item = Arg> {
    // klog writes no file while it logs to standard error, so the Go program ignores the last two as well.
    let values = ["cloud-provider", "cluster-name", "pprof-bind-addr", "log-file", "log-dir"].map(no_effect);
    let switches = ["allocate-node-cidrs", "use-service-account-credentials"].map(no_effect_switch);
    values.into_iter().chain(switches).chain([no_effect("node-monitor-period").value_parser(duration_from_zero)])
}

fn duration_from_zero(text: &str) -> Result<Duration> {
    text.strip_prefix('-').map_or_else(|| flags::duration(text), |size| flags::duration(size).map(|_| Duration::ZERO))
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a controller")]
pub struct Enabled {
    pub node: bool,
    pub route: bool,
    pub clb: bool,
    pub nlb: bool,
}

pub struct Settings {
    pub config_path: PathBuf,
    pub config: Config,
    pub enabled: Enabled,
    pub mode: Mode,
    pub network: String,
    pub uses_metadata_tokens: bool,
    pub throttled_tries: usize,
    pub nodes: Batching,
    pub keeps_source_dest_check: bool,
    /// Whether new Nodes wait for a route, which another process may be the one to make.
    pub routes: Option<RouteSettings>,
    pub limits: Limits,
    pub sweep: SweepFlags,
    pub brake: brake::Flags,
}

pub struct RouteSettings {
    pub cluster_ranges: Vec<IpNet>,
    pub period: Duration,
    pub batch_size: usize,
}

impl ControllerFlags {
    pub fn settle(self) -> Result<Settings> {
        let config_path: PathBuf = given(self.cloud_config.clone()).context("--cloud-config is required")?;
        let config = Config::read(&config_path)?;
        self.settle_with(config_path, config)
    }

    fn settle_with(self, config_path: PathBuf, config: Config) -> Result<Settings> {
        self.warn_of_old_habits();
        let clb_backends = self.sg_batch_size.map(|size| batch_size("sg-batch-size", size, 39, CLB_BACKENDS));
        let limits = Limits {
            clb_backends: clb_backends.unwrap_or(CLB_BACKENDS),
            nlb_backends: clb_backends.unwrap_or(NLB_BACKENDS),
            actions: positive(self.max_concurrent_actions).context("--max-concurrent-actions must be above zero")?,
            services: config
                .service_workers
                .or(self.concurrent_service_syncs)
                .and_then(positive)
                .unwrap_or(SERVICE_WORKERS),
        };
        let tries = positive(self.max_throttling_retry_times);
        Ok(Settings {
            enabled: enabled(&self.controllers)?,
            mode: Mode::of(self.dry_run),
            uses_metadata_tokens: self.enable_imdsv2,
            throttled_tries: tries.context("--max-throttling-retry-times must be above zero")?,
            nodes: Batching {
                size: batch_size("node-reconcile-batch-size", self.node_reconcile_batch_size, NODES, NODES),
                wait: Duration::from_secs(self.node_event_aggregation_wait_seconds.clamp(0, 86_400).unsigned_abs()),
                workers: config.node_workers.and_then(positive).unwrap_or(1).min(64),
            },
            keeps_source_dest_check: self.skip_disable_source_dest_check,
            routes: self.configure_cloud_routes.then(|| self.routes()).transpose()?,
            limits,
            sweep: self.sweep,
            brake: self.brake,
            network: self.network,
            config_path,
            config,
        })
    }

    fn routes(&self) -> Result<RouteSettings> {
        let list: String = given(self.cluster_cidr.clone())
            .context("--cluster-cidr is required, unless --configure-cloud-routes=false")?;
        let range = |text: &str| {
            let range = text.trim().parse::<IpNet>().ok();
            range.with_context(|| format!("--cluster-cidr has {text:?}: write a range such as 172.20.0.0/16"))
        };
        if self.route_reconciliation_period < SHORTEST_ROUTE_PERIOD {
            warn!("--route-reconciliation-period is raised to 1m");
        }
        Ok(RouteSettings {
            cluster_ranges: list.split(',').map(range).collect::<Result<_>>()?,
            period: self.route_reconciliation_period.max(SHORTEST_ROUTE_PERIOD),
            batch_size: batch_size("route-reconcile-batch-size", self.route_reconcile_batch_size, ROUTES, ROUTES),
        })
    }

    fn warn_of_old_habits(&self) {
        if self.concurrent_service_syncs.is_some() {
            warn!("--concurrent-service-syncs is deprecated: set serviceMaxConcurrentReconciles in the cloud config");
        }
        if self.allow_untagged_cloud {
            warn!("--allow-untagged-cloud is deprecated, and has no effect");
        }
        // As in Go, the `false` of `--dry-run false` is such a word.
        if !self.stray_words.is_empty() {
            warn!(words = ?self.stray_words, "ignoring words that are no flags; a switch is turned off as --name=false");
        }
    }
}

fn enabled(names: &[String]) -> Result<Enabled> {
    let mut enabled = Enabled::default();
    for name in names.iter().map(|name| name.trim()).filter(|name| !name.is_empty()) {
        ensure!(
            !matches!(name, "ingress" | "pvtz"),
            "deckhand does not support the {name} controller: take it out of --controllers, and leave it to the Go program"
        );
        *match name {
            "node" => &mut enabled.node,
            "route" => &mut enabled.route,
            "service" => &mut enabled.clb,
            "nlb" => &mut enabled.nlb,
            _ => bail!("--controllers has {name:?}: the controllers are node, route, service and nlb"),
        } = true;
    }
    Ok(enabled)
}

fn positive(number: i64) -> Option<usize> {
    number.try_into().ok().filter(|number| *number > 0)
}

fn batch_size(flag: &str, given: i64, if_not_positive: usize, most: usize) -> usize {
    let size = positive(given).unwrap_or(if_not_positive);
    if size > most {
        warn!("--{flag}={given} is above the range 1-{most}, and is clamped to {most}");
    }
    size.min(most)
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, FromArgMatches as _};

    use super::*;

    fn settle(line: &str, global: &str) -> Result<Settings> {
        let command = ControllerFlags::augment_args(clap::Command::new("alibaba")).args_override_self(true);
        let words = ["alibaba", "--cluster-cidr=172.20.0.0/14"].into_iter().chain(line.split_whitespace());
        let flags = ControllerFlags::from_arg_matches(&command.try_get_matches_from(words)?)?;
        flags.settle_with(PathBuf::new(), Config::parse(&format!("Global: {{{global}}}"))?)
    }

    fn sizes(line: &str) -> [usize; 4] {
        let Settings { limits, nodes, routes, .. } = settle(line, "").unwrap();
        [limits.clb_backends, limits.nlb_backends, nodes.size, routes.unwrap().batch_size]
    }

    #[test]
    fn batch_sizes_are_brought_into_range() {
        assert_eq!(sizes(""), [40, 200, 100, 50]);
        for (given, expected) in
            [(7, [7; 4]), (0, [39, 39, 100, 50]), (-1, [39, 39, 100, 50]), (999, [40, 40, 100, 50])]
        {
            let flags = ["sg", "node-reconcile", "route-reconcile"].map(|name| format!("--{name}-batch-size={given}"));
            assert_eq!(sizes(&flags.join(" ")), expected, "{given}");
        }
    }

    #[test]
    fn periods_have_floors() {
        for period in ["10s", "0", "-1h"] {
            let line = format!("--route-reconciliation-period={period} --node-event-aggregation-wait-seconds=-3");
            let Settings { routes, nodes, .. } = settle(&line, "").unwrap();
            assert_eq!((routes.unwrap().period.as_secs(), nodes.wait.as_secs()), (60, 0));
        }
    }

    #[test]
    fn the_cloud_config_wins_over_the_flag_for_service_workers() {
        let workers = |line, global| settle(line, global).unwrap().limits.services;
        assert_eq!(workers("", ""), 3);
        assert_eq!(workers("--concurrent-service-syncs=5", ""), 5);
        assert_eq!(workers("--concurrent-service-syncs=5", "serviceMaxConcurrentReconciles: 8"), 8);
        assert_eq!(workers("--concurrent-service-syncs=5", "serviceMaxConcurrentReconciles: 0"), 3);
    }

    #[test]
    fn a_list_of_controllers_replaces_the_default_and_may_be_repeated() {
        let enabled = settle("--controllers=node --controllers=nlb,node", "").unwrap().enabled;
        assert_eq!(enabled, Enabled { node: true, nlb: true, ..Enabled::default() });
    }
}
