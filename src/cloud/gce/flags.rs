//! The command line. Each part of the role declares its own flags, and here are the ones that belong to none.

use clap::Arg;

use super::{controllers, process};
use crate::runtime::flags::{no_effect, no_effect_switch, not_built};

#[derive(clap::Args)]
#[command(args(compatible_flags()))]
#[group(id = "gce")]
pub struct Flags {
    /// The gce.conf to read [default: everything from the metadata server]
    #[arg(long, value_name = "FILE", help_heading = "Cloud")]
    pub(super) cloud_config: Option<String>,
    /// Read each instance in the project that its Node's provider ID names
    #[arg(long = "enable-multi-project", help_heading = "Cloud")]
    pub(super) multi_project: bool,
    /// Most Compute calls in a minute, for each of reads, lists, writes and operations; 0 lifts the limit
    #[arg(
        long = "cloud-api-requests-per-minute",
        value_name = "COUNT",
        default_value_t = 1500,
        help_heading = "Cloud"
    )]
    pub(super) requests_per_minute: u32,
    /// Log each change instead of making it, and take no lease
    #[arg(long, help_heading = "Cloud")]
    pub(super) dry_run: bool,

    #[command(flatten)]
    pub(super) controllers: controllers::Flags,
    #[command(flatten)]
    pub(super) cluster: process::ClusterFlags,
    #[command(flatten)]
    pub(super) election: process::ElectionFlags,
    #[command(flatten)]
    pub(super) port: process::PortFlags,
}

const IDLE_VALUES: &str = "\
    authentication-token-webhook-cache-ttl authorization-webhook-cache-authorized-ttl \
    authorization-webhook-cache-unauthorized-ttl concurrent-node-status-updates concurrent-node-syncs \
    controller-start-interval external-cloud-volume-plugin feature-gates http2-max-streams-per-connection \
    kube-api-content-type log-text-info-buffer-size min-resync-period requestheader-allowed-names \
    requestheader-extra-headers-prefix requestheader-group-headers requestheader-uid-headers \
    requestheader-username-headers webhook-bind-address webhook-cert-dir webhook-secure-port webhook-tls-cert-file \
    webhook-tls-cipher-suites webhook-tls-curve-preferences webhook-tls-min-version webhook-tls-private-key-file \
    webhook-tls-sni-cert-key webhooks";
const IDLE_SWITCHES: &str = "\
    enable-l4-ilb-fine-grained-lock \
    authentication-tolerate-lookup-failure contention-profiling disable-http2-serving log-text-split-stream \
    permit-address-sharing profiling webhook-disable-http2-serving";

fn compatible_flags() -> impl Iterator<Item = Arg> {
    let values = [
        ("requestheader-client-ca-file", "callers behind an authenticating proxy"),
        ("tls-curve-preferences", "a choice of curves"),
        ("tls-sni-cert-key", "a certificate for each server name"),
    ];
    let switches = [("permit-port-sharing", "sharing its port")];
    let switch = |(name, missing)| {
        not_built(name, "false", missing).num_args(0..=1).require_equals(true).default_missing_value("true")
    };
    [Arg::new("cloud-provider").long("cloud-provider").hide(true).value_parser(["gce"])]
        .into_iter()
        .chain(IDLE_VALUES.split(' ').map(no_effect))
        .chain(IDLE_SWITCHES.split(' ').map(no_effect_switch))
        .chain(values.map(|(name, missing)| not_built(name, "", missing)))
        .chain(switches.map(switch))
}
