//! Every metric that a role registers. `docs/metrics.md` is written from this table.

use std::marker::PhantomData;

use prometheus::{GaugeVec, HistogramVec, IntCounterVec, IntGaugeVec};

use super::{Declared, Entry};

macro_rules! table {
    ($($title:literal { $($constant:ident: $kind:ident $name:literal [$($label:literal),*] $help:literal;)* })*) => {
        $($(pub const $constant: Declared<table!(@type $kind)> = Declared(
            Entry { name: $name, kind: table!(@name $kind), labels: &[$($label),*], help: $help },
            PhantomData,
        );)*)*

        pub(super) const SECTIONS: &[(&str, &[Entry])] = &[$(($title, &[$($constant.0),*])),*];
    };
    (@type counter) => { IntCounterVec };
    (@type gauge) => { IntGaugeVec };
    (@type float_gauge) => { GaugeVec };
    (@type histogram) => { HistogramVec };
    (@name float_gauge) => { "gauge" };
    (@name $kind:ident) => { stringify!($kind) };
}

table! {
    "Every controller" {
        BUILD_INFO: gauge "deckhand_build_info" ["version"] "Always 1; the label names the running version.";
        LEADING: gauge "leader_election_master_status" ["name"] "1 while this process holds the named Lease.";
        REQUESTS: counter "rest_client_requests_total" ["code", "host", "method"] "Requests to API servers.";
        REQUEST_RETRIES: counter "rest_client_request_retries_total" ["code", "host", "method"]
            "Requests that were sent again.";
        REQUEST_DURATION: histogram "rest_client_request_duration_seconds" ["host", "verb"] "Time until a reply began.";
        REQUEST_THROTTLING: histogram "rest_client_rate_limiter_duration_seconds" ["host", "verb"]
            "Time spent waiting for the client's own QPS limit.";
        QUEUE_DEPTH: gauge "workqueue_depth" ["name"] "Keys that wait for a worker.";
        QUEUE_ADDS: counter "workqueue_adds_total" ["name"] "Keys added.";
        QUEUE_RETRIES: counter "workqueue_retries_total" ["name"] "Passes that failed and were scheduled again.";
        QUEUE_WAITING: histogram "workqueue_queue_duration_seconds" ["name"] "How long a key waited for a worker.";
        QUEUE_WORKING: histogram "workqueue_work_duration_seconds" ["name"] "How long a pass took.";
        QUEUE_UNFINISHED: float_gauge "workqueue_unfinished_work_seconds" ["name"] "Summed age of the passes under way.";
        QUEUE_LONGEST: float_gauge "workqueue_longest_running_processor_seconds" ["name"]
            "Age of the oldest pass under way.";
    }
    "The brake: agent, gce and alibaba" {
        BRAKE_HELD: gauge "deckhand_brake_held_deletes" ["kind"]
            "Absent things whose deletion waits for a release: nodes, routes, backends or works.";
        BRAKE_TRIPS: counter "deckhand_brake_trips_total" ["kind"] "Times that the brake began to hold.";
    }
    "agent" {
        CERTIFICATES_HELD: gauge "deckhand_certificate_requests_held" ["reason"]
            "Certificates that the agent is waiting for: pending, denied or blocked.";
    }
    "gce" {
        GCE_DURATION: histogram "cloudprovider_gce_api_request_duration_seconds" ["request", "region", "zone", "version"]
            "Time that a Compute call, such as targetpool_get, took with its retries and its operation.";
        GCE_ERRORS: counter "cloudprovider_gce_api_request_errors" ["request", "region", "zone", "version"]
            "Compute calls that failed.";
        GCE_TOKENS: counter "get_token_count" [] "Requests to a token URL.";
        GCE_TOKEN_FAILURES: counter "get_token_fail_count" [] "Requests to a token URL that failed.";
        GCE_INTERNAL: gauge "number_of_l4_ilbs" ["feature"] "Internal load balancers, by feature and state.";
        GCE_EXTERNAL: gauge "number_of_l4_netlbs" ["status", "deny_firewall"]
            "External load balancers, by state and deny rule.";
        GKE_PARAM_SETS: gauge "gkenetworkparamset_controller_gnp_object_total" ["status", "type"]
            "GKENetworkParamSets, by readiness and device mode.";
        GKE_MULTI_NETWORK_NODES: gauge "node_ipam_controller_multinetwork_node_total" ["network"]
            "Nodes with an interface in a Network.";
        GKE_TENANTS: gauge "deckhand_gke_tenants" ["state"] "Tenants that are running, and those that are failing.";
    }
    "alibaba" {
        ALIBABA_NODES: histogram "ccm_node_latencies_duration_milliseconds" ["verb"]
            "Time spent on Nodes: reconcile is the look-up of a batch.";
        ALIBABA_ROUTES: histogram "ccm_route_latencies_duration_milliseconds" ["verb"]
            "Time spent on routes: reconcile, which is a listing of the tables, or create.";
        ALIBABA_BALANCERS: histogram "ccm_slb_latencies_duration_milliseconds" ["type", "verb"]
            "Time spent on load balancers.";
        ALIBABA_RESULTS: counter "ccm_slb_operation_result" ["type", "verb", "status"]
            "Passes over load balancers that ended in Success or Fail.";
        ALIBABA_CALLS: counter "deckhand_alibaba_calls_total" ["product", "action", "result"]
            "Tries of calls to the cloud: ok, throttled or error.";
    }
    "disk-config" {
        DISK_OPERATIONS: counter "operator_discoblocks_pvc_operation_counter"
            ["resourceName", "resourceNamespace", "operation", "size"]
            "Claims by operation: create, reuse or resize. It starts over at 1,000 series.";
        DISK_ERRORS: counter "operator_discoblocks_error_counter"
            ["resourceType", "resourceName", "resourceNamespace", "errorType", "operation"]
            "Requests that failed. It starts over at 1,000 series.";
    }
}
