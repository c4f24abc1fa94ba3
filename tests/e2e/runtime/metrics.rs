//! Who may read `/metrics`, and what it holds.

use lab::{Probe, eventually};
use serde_json::{Value, json};

use super::support::{agent, assert_holds, certificate_for, deliver, grant, joined, metrics};

fn may_scrape() -> Value {
    json!({"nonResourceURLs": ["/metrics"], "verbs": ["get"]})
}

fn status(probe: &Probe) -> u16 {
    probe.wait("/metrics").status
}

#[test]
fn a_token_works_once_the_agent_may_review_it_and_its_holder_may_scrape() {
    let mut agent = agent();
    let (probe, namespace) = (agent.start().probe(), agent.namespace());
    let scraper = probe.clone().token(&agent.managed().issue_token(&namespace, "scraper").unwrap());
    assert_eq!(status(&probe), 403);
    assert_eq!(status(&scraper), 401);
    assert_holds(&agent.log(), "create on tokenreviews");

    let review = json!({"apiGroups": ["authentication.k8s.io"], "resources": ["tokenreviews"], "verbs": ["create"]});
    grant(agent.managed(), &agent.managed_user(), &review);
    eventually("the scraper is known, but not allowed", || status(&scraper) == 403);
    grant(agent.managed(), &format!("system:serviceaccount:{namespace}:scraper"), &may_scrape());
    eventually("the scraper is let in", || status(&scraper) == 200);
    assert_eq!(status(&probe.token("wrong")), 401);
}

#[test]
fn a_certificate_works_only_from_the_cluster_s_own_authority() {
    let mut agent = agent();
    let (probe, user) = (agent.start().probe(), format!("scraper-of-{}", agent.cluster_name()));
    let scraper = probe.clone().certificate(&certificate_for(agent.managed(), &user, &[]));
    eventually("the scraper is known, but not allowed", || status(&scraper) == 403);
    grant(agent.managed(), &user, &may_scrape());
    eventually("the scraper is let in", || status(&scraper) == 200);
    assert_eq!(status(&probe.certificate(&certificate_for(agent.hub(), &user, &["system:masters"]))), 401);
}

#[test]
fn metrics_have_the_names_that_dashboards_use() {
    let agent = joined();
    deliver(&agent, "counted");
    let metrics = metrics(&agent);
    for name in [
        "workqueue_depth{name=\"manifestwork\"}",
        "workqueue_adds_total{name=\"managedcluster\"}",
        "workqueue_retries_total{",
        "workqueue_queue_duration_seconds_bucket{",
        "workqueue_work_duration_seconds_bucket{",
        "workqueue_unfinished_work_seconds{",
        "workqueue_longest_running_processor_seconds{",
        &format!("rest_client_requests_total{{code=\"200\",host=\"{}\",method=\"GET\"}}", agent.hub_relay().address()),
        "rest_client_request_duration_seconds_bucket{",
        "rest_client_rate_limiter_duration_seconds_bucket{",
        "process_resident_memory_bytes ",
        "process_cpu_seconds_total ",
        "deckhand_build_info{",
    ] {
        assert_holds(&metrics, &format!("\n{name}"));
    }
    assert!(!metrics.contains("counted"), "an object's name is in a label");
}
