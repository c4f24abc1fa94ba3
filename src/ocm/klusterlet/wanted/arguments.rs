//! The agents' command lines. Order and spelling are the Go operator's, because any change restarts the pods.

use std::{collections::BTreeMap, fmt::Display, time::Duration};

use super::{
    deployment::Run,
    settings::{Driver, Settings},
};
use crate::ocm::klusterlet::layout::Part;

const HUB_KUBECONFIG: &str = "/spoke/hub-kubeconfig/kubeconfig";
const HUB_GRPC_CONFIG: &str = "/spoke/hub-kubeconfig/config.yaml";
const MANAGED_KUBECONFIG: &str = "/spoke/config/kubeconfig";

pub fn of(settings: &Settings<'_>, run: &Run) -> Vec<String> {
    let Settings { registration, work, gates, .. } = settings;
    let mut line = Line { settings, words: Vec::new() };
    match run.part {
        Part::Whole => line
            .start("/registration-operator", run)
            .bootstrap()
            .flag("agent-id", settings.agent_id)
            .workload_source(run, "klusterlet-agent")
            .gates(gates.work_settings())
            .gates(gates.registration_settings())
            .external_urls()
            .status_sync(run)
            .enrolment()
            .managed_cluster()
            .rate("kube-api", registration.qps.max(work.qps), registration.burst.max(work.burst))
            .rate("hub-kube-api", work.hub_qps, work.hub_burst)
            .claims_and_addons()
            .eviction()
            .driver(),
        Part::Registration => line
            .start("/registration", run)
            .bootstrap()
            .gates(gates.registration_settings())
            .external_urls()
            .managed_cluster()
            .enrolment()
            .rate("kube-api", registration.qps, registration.burst)
            .claims_and_addons()
            .driver(),
        Part::Work => line
            .start("/work", run)
            .workload_source(run, "work-agent")
            .flag("agent-id", settings.agent_id)
            .gates(gates.work_settings())
            .managed_cluster()
            .flag("terminate-on-files", HUB_KUBECONFIG)
            .status_sync(run)
            .rate("kube-api", work.qps, work.burst)
            .rate("hub-kube-api", work.hub_qps, work.hub_burst)
            .eviction(),
    }
    .tls();
    line.words
}

struct Line<'a> {
    settings: &'a Settings<'a>,
    words: Vec<String>,
}

impl Line<'_> {
    fn flag(&mut self, name: &str, value: impl Display) -> &mut Self {
        let word = format!("--{name}={value}");
        // The kubelet expands `$(NAME)` and `$$` in arguments.
        let would_expand = word.contains("$(") || word.contains("$$");
        self.words.push(if would_expand { word.replace('$', "$$") } else { word });
        self
    }

    fn text(&mut self, name: &str, value: &str) -> &mut Self {
        if value.is_empty() { self } else { self.flag(name, value) }
    }

    fn count(&mut self, name: &str, value: impl Into<i64>) -> &mut Self {
        let value = value.into();
        if value > 0 { self.flag(name, value) } else { self }
    }

    fn rate(&mut self, client: &str, qps: i32, burst: i32) -> &mut Self {
        self.count(&format!("{client}-qps"), qps).count(&format!("{client}-burst"), burst)
    }

    fn gates(&mut self, settings: Vec<String>) -> &mut Self {
        settings.into_iter().fold(self, |line, setting| line.flag("feature-gates", setting))
    }

    /// The pods set no `command`, and upstream's images have no entrypoint.
    fn start(&mut self, executable: &str, run: &Run) -> &mut Self {
        self.words.extend([executable.into(), "agent".into()]);
        self.flag("spoke-cluster-name", &run.cluster_name)
    }

    fn bootstrap(&mut self) -> &mut Self {
        let Some(hubs) = &self.settings.hubs else {
            return self.flag("bootstrap-kubeconfig", "/spoke/bootstrap/kubeconfig");
        };
        for secret in &hubs.kube_config_secrets {
            self.flag("bootstrap-kubeconfigs", format!("/spoke/{}/kubeconfig", secret.name));
        }
        self.flag("hub-connection-timeout-seconds", hubs.hub_connection_timeout_seconds)
    }

    fn workload_source(&mut self, run: &Run, client: &str) -> &mut Self {
        if let Driver::Grpc = self.settings.driver {
            self.flag("workload-source-driver", "grpc").flag("workload-source-config", HUB_GRPC_CONFIG);
            self.flag("cloudevents-client-id", format!("{}-{client}", run.cluster_name))
        } else {
            self.flag("workload-source-driver", "kube").flag("workload-source-config", HUB_KUBECONFIG)
        }
    }

    fn external_urls(&mut self) -> &mut Self {
        let urls: Vec<_> = self.settings.spec.external_server_urls.iter().map(|server| &*server.url).collect();
        self.text("spoke-external-server-urls", &urls.join(","))
    }

    fn managed_cluster(&mut self) -> &mut Self {
        if self.settings.layout.is_hosted {
            self.flag("spoke-kubeconfig", MANAGED_KUBECONFIG).flag("terminate-on-files", MANAGED_KUBECONFIG);
        }
        self
    }

    fn status_sync(&mut self, run: &Run) -> &mut Self {
        let unset = if run.replicas == 1 { "60s" } else { "" };
        self.text("status-sync-interval", &self.settings.status_sync_interval.map_or(unset.into(), go_duration))
    }

    fn eviction(&mut self) -> &mut Self {
        let period = self.settings.eviction_grace_period.map(go_duration).unwrap_or_default();
        self.text("appliedmanifestwork-eviction-grace-period", &period)
    }

    fn enrolment(&mut self) -> &mut Self {
        let registration = &self.settings.registration;
        self.count("client-cert-expiration-seconds", registration.client_cert_expiration_seconds)
            .text("cluster-annotations", &annotations(&registration.cluster_annotations))
    }

    fn claims_and_addons(&mut self) -> &mut Self {
        let registration = &self.settings.registration;
        if let Some(claims) = &registration.cluster_claim_configuration {
            if claims.max_custom_cluster_claims != 0 {
                self.flag("max-custom-cluster-claims", claims.max_custom_cluster_claims);
            }
            self.text("reserved-cluster-claim-suffixes", &claims.reserved_cluster_claim_suffixes.join(","));
        }
        let addons = &registration.add_on_kube_client_registration_driver;
        self.text("addon-kubeclient-registration-auth", &addons.auth_type)
            .count("addon-token-expiration-seconds", addons.token.expiration_seconds)
    }

    fn driver(&mut self) -> &mut Self {
        match &self.settings.driver {
            Driver::Csr => self,
            Driver::AwsIrsa { arns, role_suffix, .. } => self
                .flag("registration-auth", "awsirsa")
                .flag("hub-cluster-arn", &arns.hub_cluster_arn)
                .flag("managed-cluster-arn", &arns.managed_cluster_arn)
                .flag("managed-cluster-role-suffix", role_suffix),
            Driver::Grpc => self
                .flag("registration-auth", "grpc")
                .flag("grpc-bootstrap-config", "/spoke/bootstrap/config.yaml")
                .flag("grpc-config", HUB_GRPC_CONFIG),
        }
    }

    fn tls(&mut self) {
        if let Some(tls) = &self.settings.tls {
            self.flag("tls-min-version", tls.min_version).text("tls-cipher-suites", &tls.suites);
        }
    }
}

/// The agent reads this as CSV, unless it has a single `=`: then it only trims quotes from the ends.
fn annotations(all: &BTreeMap<String, String>) -> String {
    let ours = all.iter().filter(|(key, _)| key.starts_with("agent.open-cluster-management.io"));
    let mut pairs: Vec<_> = ours.map(|(key, value)| format!("{key}={value}")).collect();
    pairs.sort();
    if let [only] = &pairs[..]
        && only.matches('=').count() == 1
    {
        if !only.ends_with('"') {
            return only.clone();
        }
        // Saying it twice makes it CSV, which keeps the quote.
        pairs.push(only.clone());
    }
    let field = |pair: String| {
        if pair.contains([',', '"', '\n', '\r']) { format!("\"{}\"", pair.replace('"', "\"\"")) } else { pair }
    };
    pairs.into_iter().map(field).collect::<Vec<_>>().join(",")
}

/// The schema allows nothing finer than seconds.
fn go_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, seconds) => format!("{seconds}s"),
        (0, minutes, seconds) => format!("{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{hours}h{minutes}m{seconds}s"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::runtime::flags;

    #[test]
    fn durations_are_spelled_as_go_spells_them() {
        for (seconds, text) in [(0, "0s"), (59, "59s"), (60, "1m0s"), (90, "1m30s"), (7200, "2h0m0s")] {
            assert_eq!(go_duration(Duration::from_secs(seconds)), text);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_agent_reads_back_the_annotations_that_were_given(
            given in prop::collection::btree_map("agent\\.open-cluster-management\\.io/[ab]", "[a,=\" \n]{0,5}", 0..3),
        ) {
            let read: BTreeMap<_, _> = flags::pairs(&annotations(&given)).unwrap().into_iter().collect();
            prop_assert_eq!(read, given);
        }
    }
}
