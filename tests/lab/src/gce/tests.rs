//! The simulator refuses what Google refuses. A lenient one would let the role's tests pass for nothing.

use std::time::Duration;

use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

use super::{Cloud, Instance, ZONES, link};
use crate::object::{items, text};
use crate::runtime::block_on;

const POOLS: &str = "regions/us-central1/targetPools";
const RULES: &str = "regions/us-central1/forwardingRules";
const ADDRESSES: &str = "regions/us-central1/addresses";
const SERVICES: &str = "regions/us-central1/backendServices";

/// The status and the body.
fn send(cloud: &Cloud, token: &str, method: &str, path: &str, body: &Value) -> (u16, Value) {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let request = http::Request::builder()
        .method(method)
        .uri(format!("{}projects/demo-project/{path}", cloud.endpoint()))
        .header("authorization", format!("Bearer {token}"))
        .header("content-type", "application/json")
        .header("content-length", body.len());
    block_on(async {
        let client = Client::builder(TokioExecutor::new()).build_http();
        let (head, body) = client.request(request.body(body).unwrap()).await.unwrap().into_parts();
        (head.status.as_u16(), serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap())
    })
}

fn get(cloud: &Cloud, path: &str) -> Value {
    send(cloud, &cloud.issue_token(), "GET", path, &Value::Null).1
}

/// `ok`, or the status and the reason.
fn begin(cloud: &Cloud, method: &str, path: &str, body: &Value) -> String {
    match send(cloud, &cloud.issue_token(), method, path, body) {
        (200, _) => "ok".to_owned(),
        (status, reply) => format!("{status} {}", text(&reply["error"]["errors"][0]["reason"])),
    }
}

fn write(cloud: &Cloud, method: &str, path: &str, body: &Value) -> String {
    let outcome = begin(cloud, method, path, body);
    cloud.finish_operations();
    outcome
}

#[test]
fn a_call_needs_a_live_token_and_a_body_of_known_fields() {
    let cloud = Cloud::start().unwrap();
    let token = cloud.issue_token();
    cloud.revoke_tokens();
    assert_eq!(send(&cloud, &token, "GET", "zones", &Value::Null).0, 401);
    for body in
        [json!({"name": "p", "healthCheck": "x"}), json!({"name": "P"}), json!({"name": "p", "instances": ["vm"]})]
    {
        assert_eq!(write(&cloud, "POST", POOLS, &body), "400 invalid", "{body}");
    }
}

#[test]
fn a_resource_is_not_ready_during_its_operation_and_cannot_go_while_in_use() {
    let cloud = Cloud::start().unwrap();
    cloud.set_operation_time(Duration::from_mins(10));
    let rule = json!({"name": "r", "portRange": "80", "target": format!("{POOLS}/p")});
    assert_eq!(begin(&cloud, "POST", RULES, &rule), "404 notFound");
    assert_eq!(begin(&cloud, "POST", POOLS, &json!({"name": "p"})), "ok");
    assert_eq!(write(&cloud, "POST", RULES, &rule), "400 resourceNotReady");
    assert_eq!(write(&cloud, "POST", RULES, &rule), "ok");
    assert_eq!(write(&cloud, "DELETE", &format!("{POOLS}/p"), &Value::Null), "400 resourceInUseByAnotherResource");
    assert_eq!(cloud.find("forwardingRules", "r")["target"], link(&format!("{POOLS}/p")));
}

#[test]
fn a_repeated_request_id_returns_the_first_operation_and_a_late_error_shows_in_its_own() {
    let cloud = Cloud::start().unwrap();
    cloud.report_errors_late();
    let post = |path: &str, body: &Value| send(&cloud, &cloud.issue_token(), "POST", path, body).1;
    let (with_id, pool) = (format!("{POOLS}?requestId=3f2b8c1e-5d4a-4b6f-9e7d-0a1b2c3d4e5f"), json!({"name": "p"}));
    assert_eq!(post(&with_id, &pool)["name"], post(&with_id, &pool)["name"]);

    let second = post(POOLS, &pool);
    let done = post(&format!("regions/us-central1/operations/{}/wait", text(&second["name"])), &Value::Null);
    assert_eq!((text(&second["status"]), text(&done["status"])), ("RUNNING", "DONE"));
    assert_eq!(done["error"]["errors"][0]["code"], "RESOURCE_ALREADY_EXISTS");
}

#[test]
fn an_ephemeral_address_is_lost_with_its_rule_unless_it_was_promoted() {
    let cloud = Cloud::start().unwrap();
    cloud.insert("targetPools", &json!({"name": "p"}));
    for (name, promoted, expected) in [("lost", false, "400 invalid"), ("kept", true, "ok")] {
        let mut rule = json!({"name": name, "portRange": "80", "target": format!("{POOLS}/p")});
        rule["IPAddress"] = cloud.insert("forwardingRules", &rule)["IPAddress"].clone();
        if promoted {
            assert_eq!(write(&cloud, "POST", ADDRESSES, &json!({"name": name, "address": rule["IPAddress"]})), "ok");
        }
        cloud.delete("forwardingRules", name);
        assert_eq!(write(&cloud, "POST", RULES, &rule), expected);
    }
}

#[test]
fn a_backend_service_changes_only_with_its_current_fingerprint() {
    let cloud = Cloud::start().unwrap();
    cloud.insert("healthChecks", &json!({"name": "c", "type": "HTTP", "httpHealthCheck": {}}));
    let service = cloud.insert("backendServices", &json!({"name": "s", "healthChecks": ["global/healthChecks/c"]}));
    assert_eq!(write(&cloud, "PUT", &format!("{SERVICES}/s"), &service), "ok");
    assert_eq!(write(&cloud, "PUT", &format!("{SERVICES}/s"), &service), "412 conditionNotMet");
}

#[test]
fn lists_come_in_pages_and_say_which_zones_they_lack() {
    let cloud = Cloud::start().unwrap();
    for (name, zone) in [("a", ZONES[0]), ("b", ZONES[0]), ("c", ZONES[1])] {
        cloud.add_instance(&Instance::new(name, zone));
    }
    let first = get(&cloud, "zones/us-central1-a/instances?maxResults=1");
    let second = get(&cloud, &format!("zones/us-central1-a/instances?pageToken={}", text(&first["nextPageToken"])));
    assert_eq!((items(&first["items"]).len(), text(&second["items"][0]["name"])), (1, "b"));
    assert_eq!((second.get("nextPageToken"), get(&cloud, POOLS).get("items")), (None, None));

    cloud.set_reachable(ZONES[1], false);
    assert_eq!(get(&cloud, "aggregated/instances")["error"]["code"], 503);
    let partial = get(&cloud, "aggregated/instances?returnPartialSuccess=true");
    assert_eq!(items(&partial["items"]["zones/us-central1-a"]["instances"]).len(), 2);
    assert_eq!(partial["items"]["zones/us-central1-b"]["warning"]["code"], "UNREACHABLE");
}

#[test]
fn a_spent_rate_quota_is_a_403() {
    let cloud = Cloud::start().unwrap();
    cloud.set_rate_quota(1, Duration::from_mins(10));
    assert_eq!(
        ["p", "q"].map(|name| write(&cloud, "POST", POOLS, &json!({"name": name}))),
        ["ok", "403 rateLimitExceeded"]
    );
}
