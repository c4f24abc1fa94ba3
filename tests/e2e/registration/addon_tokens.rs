//! Add-ons that register by service account token.

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use lab::{Agent, Credential, consistently, eventually, object};
use serde_json::{Value, json};

use super::support::*;

const SECRET: &str = "logs-hub-kubeconfig";

fn token_agent() -> Agent {
    let mut agent = agent();
    agent.flag("--addon-kubeclient-registration-auth=token").flag("--addon-token-expiration-seconds=7200");
    agent.start().wait_joined();
    create_addon(&agent, "logs", &json!([{"type": "kubeClient", "kubeClient": {"subject": {"groups": ["old"]}}}]));
    agent
}

fn allow_token_requests(agent: &Agent) {
    let rule = json!({"apiGroups": [""], "resources": ["serviceaccounts/token"], "verbs": ["create"]});
    grant(agent.hub(), &agent.hub_subject().user, &rule);
}

/// Makes the add-on's account and says so, as the hub does. Returns the account's path.
fn prepare_account(agent: &Agent) -> String {
    let metadata = json!({"name": "logs-agent", "namespace": agent.cluster_name()});
    let account = agent.hub().create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}));
    let message = format!("ServiceAccount logs-agent (UID: {}) is ready", object::text(&account["metadata"]["uid"]));
    agent.patch_addon_status("logs", &json!({"conditions": [condition("TokenInfrastructureReady", "True", &message)]}));
    agent.hub().path_of(&account)
}

fn claims_of(token: &str) -> Value {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap()).unwrap()
}

#[test]
fn a_token_is_requested_once_the_hub_is_ready_and_works_there() {
    let mut agent = token_agent();
    allow_token_requests(&agent);
    let user = format!("system:serviceaccount:{}:logs-agent", agent.cluster_name());
    let declared = json!({"driver": "token", "subject": {"user": user}});
    eventually("the subject is declared", || {
        agent.addon("logs")["status"]["registrations"][0]["kubeClient"] == declared
    });
    assert_eq!(addon_secret(&agent, SECRET), None);

    prepare_account(&agent);
    agent.wait_addon_condition("logs", "TokenRefreshed", "AddonTokenRefreshed");
    let data = wait_addon_data(&agent, SECRET);
    assert_eq!(keys(&data), ["cluster-name", "kubeconfig", "token"]);
    assert_eq!(data["kubeconfig"], go_kubeconfig(&agent, "    tokenFile: token\n"));
    let claims = claims_of(&data["token"]);
    assert_eq!(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap(), 7200);
    let addon = agent.hub().api_as(Credential::Token(data["token"].clone()));
    let review = addon.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &json!({})).unwrap();
    assert_eq!(review["status"]["userInfo"]["username"], user);

    deliver(agent.restart(), "running");
    consistently(A_WHILE, "a restart keeps the token", || wait_addon_data(&agent, SECRET) == data);
    assert_eq!(agent.addon_csrs("logs").len(), 0);
    assert!(!agent.log().contains(&data["token"]));
}

#[test]
fn a_token_is_replaced_when_it_is_due_or_its_account_is_new() {
    let mut agent = token_agent();
    allow_token_requests(&agent);
    let account = prepare_account(&agent);
    let token = |agent: &Agent| wait_addon_data(agent, SECRET)["token"].clone();

    let mut claims = claims_of(&token(&agent));
    claims["iat"] = json!(claims["iat"].as_i64().unwrap() - 5 * 7200);
    let aged = format!("e30.{}.x", URL_SAFE_NO_PAD.encode(claims.to_string()));
    agent.terminate();
    agent.managed().patch(&secret_path(&agent.namespace(), SECRET), &json!({"stringData": {"token": aged}}));
    agent.start();
    eventually("a token with a sixth left is replaced", || token(&agent) != aged);

    agent.hub().delete(&account);
    let uid = agent.hub().get(&prepare_account(&agent)).unwrap()["metadata"]["uid"].take();
    eventually("the token is the new account's", || {
        claims_of(&token(&agent))["kubernetes.io"]["serviceaccount"]["uid"] == uid
    });
}

#[test]
fn a_refused_token_request_is_reported_until_it_works() {
    let agent = token_agent();
    prepare_account(&agent);
    let failed = agent.wait_addon_condition("logs", "TokenRefreshed", "TokenCreationFailed");
    assert_holds(object::text(&failed["message"]), "forbidden");
    allow_token_requests(&agent);
    agent.wait_addon_condition("logs", "TokenRefreshed", "AddonTokenRefreshed");
}
