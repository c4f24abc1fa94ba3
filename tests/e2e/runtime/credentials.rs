//! Exec plugins, OIDC, and credentials that change under a running process.

use std::fs;

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use lab::{AGENT_NAMESPACE, Agent, Stub, eventually, object};
use serde_json::json;

use super::support::{
    agent, assert_fails, assert_holds, certificate_for, deliver, grant, plugin_user, print_credential, set_user,
    swap_file,
};

const AGENTS: &str = "system:serviceaccounts:open-cluster-management-agent";

/// A token for a new account with the agent's rights, and the account's user name.
fn account(agent: &Agent, suffix: &str) -> (String, String) {
    let token = agent.managed().issue_token(AGENT_NAMESPACE, &format!("{}-{suffix}", agent.cluster_name()));
    (token.unwrap(), format!("{}-{suffix}", agent.managed_user()))
}

#[track_caller]
fn wait_watching_as(agent: &Agent, user: &str) {
    eventually(&format!("{user} watches nodes"), || {
        agent.managed().requests_of(user).iter().any(|request| request.is_watch() && request.resource == "nodes")
    });
}

#[test]
fn in_a_pod_the_account_gives_the_credential_and_the_namespace_and_its_token_is_followed() {
    let mut agent = agent();
    let (namespace, folder) = (agent.namespace(), agent.dir().join("serviceaccount"));
    let ((first, _), (second, user)) = (account(&agent, "a"), account(&agent, "b"));
    let rule = json!({"apiGroups": ["", "coordination.k8s.io"], "resources": ["secrets", "leases"], "verbs": ["*"]});
    grant(agent.managed(), &format!("{}-a", agent.managed_user()), &rule);
    let server = agent.managed().port().address();
    agent.without_flag("--kubeconfig").without_flag("--namespace").with_leader_election();
    agent.env("KUBERNETES_SERVICE_HOST", server.ip().to_string());
    agent.env("KUBERNETES_SERVICE_PORT", server.port().to_string()).env("DECKHAND_SERVICE_ACCOUNT_DIR", &folder);
    assert_fails(&mut agent, "use the pod's service account");

    fs::create_dir(&folder).unwrap();
    for (name, content) in [("ca.crt", agent.managed().authority()), ("namespace", &namespace), ("token", &first)] {
        fs::write(folder.join(name), content).unwrap();
    }
    agent.start().wait_joined();
    let secret = agent.workload_path("v1", &format!("secrets/{}", agent.hub_secret_name()));
    let lease = agent.workload_path("coordination.k8s.io/v1", "leases/klusterlet-agent-lock");
    assert!(agent.managed().get(&secret).is_some() && agent.managed().get(&lease).is_some());
    swap_file(&folder.join("token"), second);
    wait_watching_as(&agent, &user);
}

#[test]
fn an_exec_plugin_runs_once_for_a_token_that_lasts_and_is_not_interactive() {
    let mut agent = agent();
    let (token, user) = account(&agent, "plugin");
    let print = print_credential(&json!({"token": token, "expirationTimestamp": "2999-01-01T00:00:00Z"}));
    set_user(&agent, plugin_user(&format!("echo \"$KUBERNETES_EXEC_INFO\" >> runs; {print}")));
    agent.flag("-v=10").start().wait_joined();

    wait_watching_as(&agent, &user);
    let runs = fs::read_to_string(agent.dir().join("runs")).unwrap();
    assert_eq!(runs.lines().count(), 1);
    assert_holds(&runs, "\"interactive\":false");
    assert!(!agent.log().contains(&token));
}

#[test]
fn an_exec_plugin_may_give_a_certificate() {
    let mut agent = agent();
    let user = format!("{}-plugin", agent.cluster_name());
    let identity = certificate_for(agent.managed(), &user, &[AGENTS]);
    let status = json!({"clientCertificateData": identity.certificate, "clientKeyData": identity.key});
    set_user(&agent, plugin_user(&print_credential(&status)));
    wait_watching_as(agent.start().wait_joined(), &user);
}

#[test]
fn an_exec_plugin_is_asked_again_when_its_token_is_refused() {
    let mut agent = agent();
    let (token, user) = account(&agent, "second");
    let [stale, fresh] = ["stale", &token].map(|token| print_credential(&json!({"token": token})));
    set_user(&agent, plugin_user(&format!("if [ -e ran ]; then {fresh}; else : > ran; {stale}; fi")));
    wait_watching_as(agent.start().wait_joined(), &user);
}

#[test]
fn a_failing_exec_plugin_is_reported_without_its_output() {
    let mut agent = agent();
    set_user(&agent, plugin_user("echo s3cret; echo 'no such role' >&2; exit 3"));
    assert_fails(&mut agent, "no such role");
    set_user(&agent, plugin_user("echo '{\"status\": \"s3cret\"}'"));
    assert_fails(&mut agent, "did not print an ExecCredential");
    assert!(!agent.log().contains("s3cret"));
}

#[test]
fn an_exec_plugin_that_hangs_does_not_hold_up_the_exit() {
    let mut agent = agent();
    set_user(&agent, plugin_user(": > started; exec sleep 600"));
    agent.start();
    eventually("the plugin runs", || agent.dir().join("started").exists());
    assert!(agent.terminate().success());
}

#[test]
fn an_expired_oidc_token_is_refreshed_at_its_issuer() {
    let mut agent = agent();
    // Any JWT that the API server takes will do.
    let (token, user) = account(&agent, "oidc");
    let issuer = Stub::start(move |request| {
        let reply = json!({"token_endpoint": format!("{}/token", request.origin), "id_token": token});
        http::Response::new(reply.to_string())
    })
    .unwrap();
    let config = json!({
        "id-token": format!("e30.{}.x", URL_SAFE_NO_PAD.encode(r#"{"exp":1}"#)),
        "idp-issuer-url": issuer.url(),
        "client-id": "agent",
        "client-secret": "s3cret",
        "refresh-token": "again",
    });
    set_user(&agent, json!({"auth-provider": {"name": "oidc", "config": config}}));
    fs::write(agent.dir().join("issuer.crt"), issuer.authority()).unwrap();
    agent.env("SSL_CERT_FILE", "issuer.crt").start().wait_joined();

    wait_watching_as(&agent, &user);
    let requests = issuer.requests();
    let paths: Vec<_> = requests.iter().map(|request| request.path.as_str()).collect();
    assert_eq!(paths, ["/.well-known/openid-configuration", "/token"]);
    assert_holds(&requests[1].body, "refresh_token=again");
}

#[test]
fn a_rotated_token_file_moves_running_watches_over() {
    let mut agent = agent();
    let (path, (first, _), (second, user)) = (agent.dir().join("token"), account(&agent, "a"), account(&agent, "b"));
    swap_file(&path, first);
    set_user(&agent, json!({"tokenFile": path}));
    agent.start().wait_joined();
    swap_file(&path, second);
    wait_watching_as(&agent, &user);
}

#[test]
fn rotated_certificate_files_apply_once_both_are_there() {
    let mut agent = agent();
    let users = ["a", "b"].map(|suffix| format!("{}-{suffix}", agent.cluster_name()));
    let [first, second] = users.each_ref().map(|user| certificate_for(agent.managed(), user, &[AGENTS]));
    let (certificate, key) = (agent.dir().join("client.crt"), agent.dir().join("client.key"));
    swap_file(&certificate, first.certificate);
    swap_file(&key, first.key);
    set_user(&agent, json!({"client-certificate": certificate, "client-key": key}));
    agent.start().wait_joined();

    swap_file(&certificate, second.certificate);
    agent.wait_log("the key does not belong to the certificate");
    let delivered = agent.managed().get(&deliver(&agent, "meanwhile")).unwrap();
    assert_eq!(object::name(&delivered), "meanwhile");
    swap_file(&key, second.key);
    wait_watching_as(&agent, &users[1]);
}
