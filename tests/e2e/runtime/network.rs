//! Proxies, rate limits, and servers or connections that stop answering.

use std::time::Duration;

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use http::Response;
use lab::{Agent, Kubeconfig, Proxy, Stub, eventually, object};
use serde_json::json;

use super::support::{agent, assert_holds, deliver, edit_kubeconfig, joined, swap_file};

/// Names the agent's own cluster so that only the proxy knows the way. Loopback addresses are never proxied.
fn behind_proxy(agent: &Agent) -> (Proxy, String) {
    let host = format!("api.localhost:{}", agent.managed().port().address().port());
    edit_kubeconfig(&agent.kubeconfig_path(), |kubeconfig| {
        let cluster = &mut kubeconfig["clusters"][0]["cluster"];
        (cluster["server"], cluster["tls-server-name"]) = (json!(format!("https://{host}")), json!("localhost"));
    });
    (Proxy::start(agent.managed().port()).unwrap(), host)
}

#[test]
fn the_bootstrap_proxy_and_its_password_carry_over_to_the_hub_kubeconfig() {
    let mut agent = agent();
    let proxy = Proxy::start(agent.hub().port()).unwrap();
    let url = format!("http://agent:s3cret@{}", proxy.address());
    edit_kubeconfig(&agent.bootstrap_kubeconfig_path(), |k| k["clusters"][0]["cluster"]["proxy-url"] = json!(url));
    agent.hub_relay().refuse();
    agent.flag("-v=10").start().wait_joined();

    assert_holds(&proxy.openings()[0], &format!("CONNECT {} ", agent.hub_relay().address()));
    assert_holds(&proxy.openings()[0], &BASE64.encode("agent:s3cret"));
    let written = object::bytes(&agent.hub_secret().unwrap()["data"]["kubeconfig"]).unwrap();
    assert_holds(&String::from_utf8(written).unwrap(), &format!("proxy-url: {url}\n"));
    assert!(!agent.log().contains("s3cret"));
}

#[test]
fn https_proxy_is_used_for_all_but_loopback() {
    let mut agent = agent();
    let (proxy, host) = behind_proxy(&agent);
    agent.env("https_proxy", proxy.address().to_string()).start().wait_joined();
    let openings = proxy.openings();
    assert_ne!(openings.len(), 0);
    openings.iter().for_each(|opening| assert_holds(opening, &format!("CONNECT {host} ")));
}

#[test]
fn a_socks_proxy_is_given_the_server_s_name() {
    let mut agent = agent();
    let (proxy, host) = behind_proxy(&agent);
    let url = format!("socks5://{}", proxy.address());
    edit_kubeconfig(&agent.kubeconfig_path(), |k| k["clusters"][0]["cluster"]["proxy-url"] = json!(url));
    agent.start().wait_joined();
    assert_eq!(proxy.openings()[0], format!("SOCKS5 {host}"));
}

#[test]
fn requests_beyond_the_burst_keep_to_the_qps() {
    let mut agent = agent();
    let manifests: Vec<_> = (0..8).map(|n| agent.config_map(&format!("paced-{n}"), &json!({}))).collect();
    agent.create_work("paced", &json!({"workload": {"manifests": manifests}}));
    agent.flag("--kube-api-qps=4").flag("--kube-api-burst=1").start().wait_joined();
    agent.wait_work_condition("paced", "Applied", "True");

    let times = eventually("every create is in the audit log", || {
        let creates = agent.managed_requests().into_iter().filter(|r| r.verb == "create" && r.resource == "configmaps");
        Some(creates.map(|request| request.time).collect::<Vec<_>>()).filter(|times| times.len() == 8)
    });
    // Seven gaps take 1.75 s. The rest is room for a first request that was slow to arrive.
    assert!(times[7].duration_since(times[0]).unwrap() > Duration::from_secs(1));
}

/// Puts a stub in the place of the hub.
fn hub_that_answers(agent: &Agent, answer: fn() -> Response<String>) -> Stub {
    let stub = Stub::start(move |_| answer()).unwrap();
    let (server, authority) = (stub.url().to_owned(), stub.authority().to_owned());
    let bootstrap = Kubeconfig { server, authority, ..agent.bootstrap_kubeconfig().clone() };
    swap_file(&agent.bootstrap_kubeconfig_path(), bootstrap.to_yaml());
    stub
}

#[test]
fn a_server_that_asks_for_a_pause_gets_it() {
    let mut agent = agent();
    let busy = || Response::builder().status(429).header("retry-after", "2").body(String::new()).unwrap();
    let hub = hub_that_answers(&agent, busy);
    agent.start();
    let times = eventually("the request is repeated", || {
        let reads = hub.requests().into_iter().filter(|request| request.path == agent.cluster_path());
        Some(reads.map(|request| request.time).collect::<Vec<_>>()).filter(|times| times.len() >= 2)
    });
    assert!(times[1] - times[0] >= Duration::from_secs(2));
}

#[test]
fn a_server_that_answers_nonsense_is_retried_and_never_quoted() {
    let mut agent = agent();
    let hub = hub_that_answers(&agent, || Response::new("<html>s3cret: sign in to the network</html>".into()));
    agent.flag("-v=10").start();
    eventually("the agent tries again", || {
        hub.requests().iter().filter(|r| r.path == agent.cluster_path()).count() > 2
    });
    assert!(agent.is_running());
    assert_holds(&agent.log(), "cannot read the server's reply");
    assert!(!agent.log().contains("s3cret"));
}

#[test]
fn a_connection_that_goes_silent_is_replaced() {
    let agent = joined();
    deliver(&agent, "before");
    agent.hub_relay().black_hole();
    assert!(agent.managed().get(&deliver(&agent, "after")).is_some());
}

#[test]
fn a_hub_that_is_down_at_the_start_is_joined_when_it_comes_up() {
    let mut agent = agent();
    agent.hub_relay().refuse();
    agent.start().wait_log("cannot create the ManagedCluster");
    assert_holds(&agent.probe().wait("/healthz?verbose").body, "waiting to reach the hub");
    agent.hub_relay().recover();
    agent.wait_joined();
}
