use std::{fs, process::Command};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use lab::{AGENT_NAMESPACE, Agent, Credential, Kubeconfig, Lab, eventually, object::name};
use serde_json::json;

use super::{Checks, DOCTOR, break_connections, expired_certificate, once, once_saying};
use crate::BINARY;

fn examine(agent: &Agent) -> Checks {
    examine_as(&["agent"], agent)
}

fn examine_as(role: &[&str], agent: &Agent) -> Checks {
    Checks::of(&agent.run(&[&DOCTOR, role].concat()))
}

#[test]
fn each_step_of_joining_says_what_it_waits_for() {
    let mut agent = Agent::new(&Lab::shared(), BINARY);
    agent.without_flag("--namespace");
    examine(&agent).none_fails().has("hub-registration", "warning", "start the agent");
    assert!(!agent.hub_kubeconfig_dir().exists() && agent.cluster().is_none());

    let admission = agent.admission();
    admission.hold_approval();
    admission.hold_acceptance();
    agent.start();
    let csr = eventually("there is a CSR", || agent.csrs().pop());
    examine(&agent)
        .has("hub-csr", "failed", &format!("kubectl certificate approve {}", name(&csr)))
        .has("hub-registration", "failed", "hubAcceptsClient")
        .has("hub-permissions", "skipped", "no hub credential yet");
    admission.deny();
    eventually("the CSR is denied", || agent.csrs()[0]["status"]["conditions"][0]["type"] == "Denied");
    examine(&agent).has("hub-csr", "failed", "denied");

    admission.approve();
    admission.accept();
    agent.hub().delete(&format!("/apis/certificates.k8s.io/v1/certificatesigningrequests/{}", name(&csr)));
    agent.wait_joined();
    once("hub-permissions", "ok", || examine(&agent)).all_pass(
        "settings api api-certificates api-clock serving-certificate tls-profile lease permissions crds deletion-brake \
         hub-credential bootstrap bootstrap-certificates bootstrap-clock bootstrap-permissions \
         hub hub-certificates hub-clock hub-csr hub-registration hub-permissions hub-crds hub-addons",
    );

    agent.kill();
    let status = format!("{}/status", agent.cluster_path());
    let mut conditions = agent.cluster().unwrap()["status"]["conditions"].take();
    let available =
        conditions.as_array_mut().unwrap().iter_mut().find(|it| it["type"] == "ManagedClusterConditionAvailable");
    available.unwrap()["status"] = json!("Unknown");
    agent.hub().patch(&status, &json!({"status": {"conditions": conditions}}));
    examine(&agent).has("hub-registration", "failed", "ManagedClusterConditionAvailable is Unknown");
    agent.hub().patch(&agent.cluster_path(), &json!({"spec": {"hubAcceptsClient": false}}));
    once_saying("hub-permissions", "failed", "manifestworks", || examine(&agent)).has(
        "hub-permissions",
        "failed",
        "manifestworks",
    );
}

#[test]
fn a_joined_agent_is_told_of_each_credential_that_stops_working() {
    let mut agent = Agent::new(&Lab::shared(), BINARY);
    agent.without_flag("--namespace").start().wait_joined().kill();
    let bootstrap = |agent: &Agent, credential| {
        let kubeconfig = Kubeconfig { credential, ..agent.bootstrap_kubeconfig().clone() };
        fs::write(agent.bootstrap_kubeconfig_path(), kubeconfig.to_yaml()).unwrap();
    };
    bootstrap(&agent, Credential::Token("long-expired".into()));
    once("hub-permissions", "ok", || examine(&agent)).none_fails().has("bootstrap", "warning", "renew");

    let source = format!("--workload-source-config={}", agent.hub_kubeconfig_dir().join("kubeconfig").display());
    examine(agent.flag("--workload-source-config=missing")).has("work-source", "failed", "missing");
    agent.flag(&source);

    // An agent that joins anew needs its bootstrap credential again.
    let id = format!("--agent-id={}", agent.agent_id());
    examine(agent.flag("--agent-id=another")).has("hub-credential", "warning", "anew").has(
        "bootstrap",
        "failed",
        "renew",
    );
    bootstrap(&agent, Credential::Token(agent.hub().issue_token("default", "no-rights").unwrap()));
    examine(&agent).has("bootstrap-permissions", "failed", "create, get, list, watch certificatesigningrequests");

    // The hub has neither the agent's CRDs nor its roles.
    let stranger = agent.bootstrap_kubeconfig_path();
    examine(agent.flag(&id).flag(&format!("--spoke-kubeconfig={}", stranger.display())))
        .has("permissions", "ok", "")
        .has("managed-permissions", "failed", "appliedmanifestworks")
        .has("crds", "failed", "appliedmanifestworks.work.open-cluster-management.io");

    let expired = expired_certificate(agent.hub(), &agent.hub_subject());
    let key = BASE64_STANDARD.encode(&expired.key);
    let data = json!({"data": {"tls.crt": BASE64_STANDARD.encode(&expired.certificate), "tls.key": key}});
    agent.managed().patch(&agent.hub_secret_path(), &data);
    examine(agent.without_flag("--spoke-kubeconfig"))
        .has("hub", "failed", "renew")
        .has("hub-certificates", "failed", "expired")
        .hides(&key);
    fs::remove_file(stranger).unwrap();
    examine(&agent).has("hub-credential", "failed", "--bootstrap-kubeconfig").has("hub", "skipped", "hub-credential");

    // The work half reads only the files, which are still good.
    for flag in ["--bootstrap-kubeconfig", "--bootstrap-kubeconfig-secret", "--hub-kubeconfig-secret"] {
        agent.without_flag(flag);
    }
    examine_as(&["work", "agent"], &agent).none_fails().has("hub-permissions", "ok", "");
    let no_hub = format!("--workload-source-config={}", agent.kubeconfig_path().display());
    examine_as(&["work", "agent"], agent.flag(&no_hub)).has("hub-crds", "failed", "manifestworks");
}

#[test]
fn each_further_cluster_has_its_connection_checked() {
    let mut agent = Agent::new(&Lab::shared(), BINARY);
    let path = agent.bootstrap_kubeconfig_path();
    agent.flag(&format!("--spoke-kubeconfig={}", path.display()));
    break_connections(agent.hub(), &["managed", "bootstrap"], |kubeconfig| {
        fs::write(&path, kubeconfig).unwrap();
        examine(&agent)
    });

    fs::write(&path, agent.bootstrap_kubeconfig().to_yaml()).unwrap();
    agent.without_flag("--spoke-kubeconfig").without_flag("--namespace").start().wait_joined().kill();
    let source = path.with_file_name("source");
    agent.flag(&format!("--workload-source-config={}", source.display()));
    break_connections(agent.hub(), &["work-source"], |kubeconfig| {
        fs::write(&source, kubeconfig).unwrap();
        examine(&agent)
    });

    // The managed cluster is a hub without the add-on API.
    let (_stub, past) = super::cluster_in_the_past();
    let [no_hub, past] = [agent.kubeconfig(), &past].map(|kubeconfig| {
        fs::write(&path, kubeconfig.to_yaml()).unwrap();
        let data = json!({"data": {"kubeconfig": BASE64_STANDARD.encode(kubeconfig.to_yaml())}});
        agent.managed().patch(&agent.hub_secret_path(), &data);
        examine(&agent)
    });
    no_hub.has("hub-addons", "warning", "managedclusteraddons");
    past.has("hub-clock", "failed", "NTP");
}

#[test]
fn of_several_hubs_one_must_take_the_bootstrap_credential_even_after_joining() {
    let mut agent = Agent::new(&Lab::shared(), BINARY);
    agent.without_flag("--namespace").start().wait_joined().kill();
    let [first, second] = ["first", "second"].map(|name| agent.bootstrap_kubeconfig_path().with_file_name(name));
    agent.flag("--feature-gates=MultipleHubs=true");
    for path in [&first, &second] {
        agent.args(&[&format!("--bootstrap-kubeconfigs={}", path.display())]);
    }
    let good = agent.bootstrap_kubeconfig();
    let with = |token: String| Kubeconfig { credential: Credential::Token(token), ..good.clone() }.to_yaml();
    fs::write(&first, with(agent.hub().issue_token("default", "no-rights").unwrap())).unwrap();
    fs::write(&second, good.to_yaml()).unwrap();
    once("hub-permissions", "ok", || examine(&agent)).none_fails().has("bootstrap-1-permissions", "warning", "may not");
    fs::write(&second, with("long-expired".into())).unwrap();
    examine(&agent).has("bootstrap-2", "failed", "renew");
}

#[test]
fn a_workloads_flags_secrets_and_account_are_checked_from_outside() {
    let mut agent = Agent::new(&Lab::shared(), BINARY);
    agent.start().wait_joined();
    let name = agent.cluster_name();
    let examine = || {
        let args = [
            "/registration-operator".into(),
            "agent".into(),
            format!("--spoke-cluster-name={name}"),
            "--bootstrap-kubeconfig=/spoke/bootstrap/kubeconfig".into(),
            format!("--hub-kubeconfig-secret={}", agent.hub_secret_name()),
        ];
        let mounts = json!([
            {"name": "bootstrap", "mountPath": "/spoke/bootstrap"},
            {"name": "hub", "mountPath": "/spoke/hub-kubeconfig"},
        ]);
        let secret = json!({"secretName": agent.bootstrap_secret_name()});
        agent.managed().apply(&json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": AGENT_NAMESPACE, "name": name},
            "spec": {
                "serviceAccountName": name,
                "containers": [{"name": "agent", "image": "agent", "args": args, "volumeMounts": mounts}],
                "volumes": [{"name": "bootstrap", "secret": secret}, {"name": "hub", "emptyDir": {}}],
            },
        }));
        let mut command = Command::new(BINARY);
        command.env_clear().env("KUBECONFIG", agent.managed().admin_kubeconfig_path());
        Checks::of(&command.args(DOCTOR).arg(format!("--from=pod/{AGENT_NAMESPACE}/{name}")).output().unwrap())
    };
    once("hub-permissions", "ok", examine)
        .none_fails()
        .has("permissions", "ok", &agent.managed_user())
        .has("lease", "ok", &format!("{AGENT_NAMESPACE}/klusterlet-agent-lock"))
        .has("hub-registration", "ok", "available");
}
