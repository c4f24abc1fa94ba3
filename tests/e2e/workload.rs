//! `--from`, which takes a role's flags, variables and files from a workload.

use std::{fs, os::unix::fs::PermissionsExt as _, path::PathBuf, process::Stdio};

use lab::{
    AGENT_NAMESPACE, Agent, Lab, Onlooker, Sandbox,
    alibaba::{Alibaba, CLUSTER_CIDR, CLUSTER_ID},
    cloud::{Cluster, Manager, Plan, Service},
    eventually,
    gce::{Gce, PROJECT, TokenSource, ZONES},
};
use serde_json::{Value, json};

use crate::BINARY;

fn store(cluster: &Cluster, kind: &str, name: &str, data: &Value) {
    let field = if kind == "Secret" { "stringData" } else { "data" };
    let metadata = json!({"namespace": "kube-system", "name": name});
    cluster.apply(&json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, field: data}));
}

/// Gives the flag that names it.
fn deploy(cluster: &Cluster, kind: &str, name: &str, pod: &Value) -> String {
    let labels = json!({"app": name});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let metadata = json!({"namespace": "kube-system", "name": name});
    cluster.apply(&json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}));
    format!("--from={}/kube-system/{name}", kind.to_lowercase())
}

/// With none of the manager's flags, and an administrator's kubeconfig.
fn plan(manager: &Manager, cluster: &Cluster, words: &[&str]) -> Plan {
    let mut command = manager.bare_command();
    command.env("KUBECONFIG", cluster.admin_kubeconfig_path()).arg("plan").args(words);
    Plan::run(command)
}

#[track_caller]
fn assert_refused(plan: Plan, words: &str) {
    let plan = plan.exits(1);
    assert!(format!("{}{}", plan.stderr, plan.stdout).contains(words), "{plan:#?}");
}

fn copies(manager: &Manager) -> Vec<PathBuf> {
    let entries = fs::read_dir(manager.dir()).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.file_name().unwrap().to_string_lossy().starts_with("deckhand-")).collect()
}

#[test]
fn a_deployments_flags_variables_and_files_are_used_and_none_stays_behind() {
    let mut lab = Alibaba::new(BINARY);
    lab.add_nodes(1);
    lab.start().add_balancer(&Service::new("web"));
    let (key, cluster) = (lab.kill().cloud.issue_key(None), &lab.cluster);
    let config = json!({"Global": {"clusterID": CLUSTER_ID}}).to_string();
    store(cluster, "ConfigMap", "ccm", &json!({"config": config, "other": "{", "range": CLUSTER_CIDR}));
    store(cluster, "Secret", "id", &json!({"ID": key.id}));
    store(cluster, "Secret", "key", &json!({"secret": key.secret}));
    let manager = json!({
        "name": "manager",
        "image": "ccm",
        "command": ["/cloud-controller-manager", "--kubeconfig=/etc/host/kubeconfig", "--cloud-config", "/etc/ccm.conf"],
        "args": ["--controllers=service", "--cluster-cidr=$(PODS)", "--metrics-bind-addr=$(POD_IP):8080"],
        "envFrom": [{"prefix": "ACCESS_KEY_", "secretRef": {"name": "id"}}, {"secretRef": {"name": "no", "optional": true}}],
        "env": [
            {"name": "ACCESS_KEY_SECRET", "valueFrom": {"secretKeyRef": {"name": "key", "key": "secret"}}},
            {"name": "RANGE", "valueFrom": {"configMapKeyRef": {"name": "ccm", "key": "range"}}},
            {"name": "PODS", "value": "$(RANGE)"},
            {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
            {"name": "KUBECONFIG", "value": "/etc/host/kubeconfig"},
            {"name": "LD_PRELOAD", "value": "/missing.so"},
        ],
        "volumeMounts": [
            {"name": "all", "mountPath": "/etc/ccm.conf", "subPath": "cloud/config.json"},
            {"name": "host", "mountPath": "/etc/host"},
        ],
    });
    let sources = json!([
        {"configMap": {"name": "ccm", "items": [{"key": "config", "path": "cloud/config.json"}]}},
        {"secret": {"name": "key"}},
    ]);
    let volumes =
        json!([{"name": "all", "projected": {"sources": sources}}, {"name": "host", "hostPath": {"path": "/etc"}}]);
    let pod = json!({"containers": [{"name": "proxy", "image": "proxy"}, manager], "volumes": volumes});
    let from = deploy(cluster, "Deployment", "ccm", &pod);
    let plan = |words: &[&str]| plan(&lab.manager, cluster, words);

    lab.cloud.calls.forget();
    let safe = plan(&["-o", "json", &from]);
    assert_eq!((safe.stderr.as_str(), lab.cloud.calls.count("metadata:*ram*")), ("", 0));
    safe.assert_safe();
    let routes = plan(&["alibaba", &from, "--controllers", "route", "-o", "json"]).exits(3);
    assert_eq!(routes.changes(), ["create route for node-1".into(), "update Node node-1".into()].into());
    lab.cloud.revoke_key(&key.id);
    let refused = plan(&[&from]).exits(1);
    assert!(
        refused.stdout.contains("InvalidAccessKeyId") && !format!("{refused:?}").contains(&key.secret),
        "{refused:#?}"
    );

    assert_refused(plan(&["gce", &from, "--container=manager"]), "it runs alibaba, not gce");
    assert_refused(plan(&[&from, "--container=other"]), "proxy, manager");
    assert_refused(plan(&["--from=daemonset/kube-system/none"]), "not found");
    assert!(plan(&["--from", "deployment/ccm"]).exits(2).stderr.contains("KIND/NAMESPACE/NAME"));
    assert_eq!(copies(&lab.manager), Vec::<PathBuf>::new());

    let hold = lab.cloud.calls.on("slb:*").always().hold();
    let mut command = lab.manager.bare_command();
    let kubeconfig = format!("--kubeconfig={}", cluster.admin_kubeconfig_path().display());
    let own_config = "--cloud-config=cloud-config.json";
    let mut held = command.args(["plan", &kubeconfig, &from, own_config]).stderr(Stdio::null()).spawn().unwrap();
    hold.wait_hit();
    assert_eq!(fs::metadata(&copies(&lab.manager)[0]).unwrap().permissions().mode() & 0o777, 0o700);
    rustix::process::kill_process(rustix::process::Pid::from_child(&held), rustix::process::Signal::INT).unwrap();
    assert_eq!(eventually("it ends", || held.try_wait().unwrap()).code(), Some(1));
    assert_eq!(copies(&lab.manager), Vec::<PathBuf>::new());
}

#[test]
fn a_file_that_cannot_be_had_names_its_flag_and_a_workload_reaches_nothing_on_this_machine() {
    let mut gce = Gce::new(BINARY);
    gce.add_nodes(1);
    gce.conf("project-id", PROJECT).conf("local-zone", ZONES[0]);
    let (cluster, marker) = (&gce.cluster, gce.manager.dir().join("ran"));
    let key = gce.cloud.service_account_key().to_string();
    store(cluster, "Secret", "ccm", &json!({"gce.conf": gce.conf_text(), "key.json": key}));
    let pod = |name: &str, config: &str| {
        let container = json!({
            "name": "manager",
            "image": "ccm",
            "args": ["--cloud-provider=gce", format!("--cloud-config={config}"), "--configure-cloud-routes=false", "--tls-cert-file=/host/tls.crt"],
            "env": [{"name": "GOOGLE_APPLICATION_CREDENTIALS", "value": "/etc/gce/key.json"}],
            "volumeMounts": [{"name": "secret", "mountPath": "/etc/gce"}, {"name": "host", "mountPath": "/host"}],
        });
        let volumes = json!([{"name": "secret", "secret": {"secretName": "ccm"}}, {"name": "host", "hostPath": {"path": "/etc"}}]);
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "kube-system", "name": name}, "spec": {"containers": [container], "volumes": volumes}})
    };
    let plan = |words: &[&str]| plan(&gce.manager, cluster, words);

    let from = deploy(cluster, "DaemonSet", "gce", &pod("", "/etc/gce/gce.conf")["spec"]);
    assert_eq!(plan(&[&from]).exits(0).stdout, "No changes: safe to swap.\n");
    assert_eq!(gce.cloud.token_sources(), [TokenSource::SelfSigned]);

    let onlooker =
        Onlooker::of(cluster, &[("apps", "daemonsets"), ("", "nodes"), ("", "services"), ("", "configmaps")]);
    let own_config = format!("--cloud-config={}", gce.manager.dir().join("gce.conf").display());
    let refused = onlooker.plan(BINARY, &[&from, &own_config]);
    assert!(refused.assert_code(1).output.contains("read Secret kube-system/ccm"), "{}", refused.output);

    cluster.create(&pod("static", "/host/gce.conf"));
    let from = "--from=pod/kube-system/static";
    assert_refused(plan(&[from]), "pass --cloud-config yourself: /host/gce.conf is in the volume host: a hostPath");
    plan(&[from, "--cloud-config", "gce.conf"]).exits(0);
    // The test's own gce.conf is just there.
    cluster.create(&pod("climber", "/../../gce.conf"));
    assert_refused(plan(&["--from=pod/kube-system/climber"]), "pass --cloud-config yourself");

    let elsewhere = gce.conf_text().replace("127.0.0.1", "elsewhere.invalid");
    store(cluster, "Secret", "ccm", &json!({"gce.conf": elsewhere}));
    let mut command = gce.manager.bare_command();
    command.env("KUBECONFIG", cluster.admin_kubeconfig_path()).args(["plan", "--from=daemonset/kube-system/gce"]);
    command.env("GOOGLE_APPLICATION_CREDENTIALS", gce.manager.write("own.json", key));
    assert_refused(Plan::run(command), "would send your own token");

    let kubeconfig = |user: &Value| {
        let server = json!({"server": format!("https://{}", cluster.port().address())});
        let context = json!({"name": "c", "context": {"cluster": "c", "user": "u"}});
        json!({"current-context": "c", "contexts": [context], "clusters": [{"name": "c", "cluster": server}], "users": [{"name": "u", "user": user}]})
    };
    let exec = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [marker]}});
    let token = json!({"tokenFile": gce.manager.write("token", "mine")});
    for (user, refusal) in [(exec, "may not use exec"), (token, "read the token in")] {
        store(cluster, "Secret", "managed", &json!({"kubeconfig": kubeconfig(&user).to_string()}));
        let agent = json!({
            "name": "agent",
            "image": "agent",
            "args": ["/work", "agent", "--spoke-cluster-name=a", "--agent-id=a", "--spoke-kubeconfig=/spoke/kubeconfig", "--workload-source-config=/spoke/kubeconfig"],
            "volumeMounts": [{"name": "managed", "mountPath": "/spoke"}],
        });
        let volumes = json!([{"name": "managed", "secret": {"secretName": "managed"}}]);
        let from = deploy(cluster, "Deployment", "agent", &json!({"containers": [agent], "volumes": volumes}));
        let mut doctor = gce.manager.bare_command();
        doctor.env("KUBECONFIG", cluster.admin_kubeconfig_path()).args(["doctor", &from]);
        let checks = Plan::run(doctor).stdout;
        assert!(checks.contains(refusal), "{checks}");
    }
    assert!(!marker.exists());
}

#[test]
fn the_operators_deployment_of_an_agent_gives_its_namespace_and_its_hub() {
    let mut agent = Agent::new(&Lab::shared(), BINARY);
    let greeting = agent.start().wait_joined().config_map("greeting", &json!({"text": "hello"}));
    agent.create_work("hello", &json!({"workload": {"manifests": [greeting]}}));
    agent.wait_work_condition("hello", "Available", "True");
    agent.kill();
    agent.managed().delete(&agent.workload_path("v1", "configmaps/greeting"));

    let in_the_pod = |flag: &String| {
        let flag = flag.replace(&agent.hub_kubeconfig_dir().display().to_string(), "/spoke/hub-kubeconfig");
        flag.replace(&agent.bootstrap_kubeconfig_path().display().to_string(), "/spoke/bootstrap/kubeconfig")
    };
    let flags = agent.flags().iter().filter(|flag| !flag.starts_with("--hub-kubeconfig-dir")).map(in_the_pod);
    let start = ["/registration-operator", "agent", "--terminate-on-files=/spoke/hub-kubeconfig/kubeconfig"];
    let mounts =
        ["bootstrap", "hub-kubeconfig"].map(|name| json!({"name": name, "mountPath": format!("/spoke/{name}")}));
    let args: Vec<_> = start.map(String::from).into_iter().chain(flags).collect();
    let volumes = json!([
        {"name": "bootstrap", "secret": {"secretName": agent.bootstrap_secret_name()}},
        {"name": "hub-kubeconfig", "emptyDir": {"medium": "Memory"}},
    ]);
    let pod = json!({"containers": [{"name": "agent", "image": "agent", "args": args, "volumeMounts": mounts}], "volumes": volumes});
    let (name, labels) = (agent.cluster_name(), json!({"app": agent.cluster_name()}));
    agent.managed().create(&json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": AGENT_NAMESPACE, "name": name},
        "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    }));

    let home = Sandbox::new().unwrap();
    fs::create_dir(home.dir().join(".kube")).unwrap();
    fs::copy(agent.managed().admin_kubeconfig_path(), home.dir().join(".kube/config")).unwrap();
    let mut command = home.command(BINARY.as_ref()).unwrap();
    command.args(["plan", "-o", "json", "--from", &format!("deployment/{AGENT_NAMESPACE}/{name}")]);
    let plan = Plan::run(command).exits(3);
    assert!(plan.changes().contains(&format!("create ConfigMap {}/greeting", agent.namespace())), "{}", plan.stdout);
    assert_eq!(fs::read_dir(home.dir()).unwrap().count(), 1);
}

#[test]
fn a_workload_can_neither_smuggle_a_word_past_the_checks_nor_choose_where_credentials_go() {
    let gce = Gce::new(BINARY);
    let (cluster, own) = (&gce.cluster, gce.cluster.admin_kubeconfig_path());
    let exchanging = format!("{}token-url = http://elsewhere.invalid/\n", gce.conf_text());
    let elsewhere = gce.conf_text().replace("127.0.0.1", "elsewhere.invalid");
    store(cluster, "Secret", "odd", &json!({"word": "hunter2", "exchanging": exchanging, "elsewhere": elsewhere}));
    let smuggled = format!("/work --logtostderr agent --spoke-cluster-name=a --spoke-kubeconfig={}", own.display());
    for (line, refusal) in [
        (&*smuggled, "pass --spoke-kubeconfig yourself"),
        ("/work --odd agent", "no whole role"),
        ("/manager -help", "only prints"),
        ("/manager -hx", "does not know its flag -hx"),
        ("/manager --odd=$(WORD)", "does not know its flag --odd"),
        ("/manager --scaling-period=$(WORD)", "invalid value '(hidden)'"),
        ("gce --configure-cloud-routes=false --cloud-config=/odd/exchanging", "would send your own token"),
        ("gce --configure-cloud-routes=false --cloud-config=/odd/elsewhere", "would send your own token"),
        ("alibaba --network=$(WORD)", "set SLB_ENDPOINT yourself"),
    ] {
        let endpoint = if line.starts_with("alibaba") { "elsewhere.invalid" } else { "" };
        let container = json!({
            "name": "odd",
            "image": "odd",
            "args": line.split(' ').collect::<Vec<_>>(),
            "env": [
                {"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "odd", "key": "word"}}},
                {"name": "SLB_ENDPOINT", "value": endpoint},
            ],
            "volumeMounts": [{"name": "odd", "mountPath": "/odd"}],
        });
        let pod = json!({"containers": [container], "volumes": [{"name": "odd", "secret": {"secretName": "odd"}}]});
        let refused = plan(&gce.manager, cluster, &[&deploy(cluster, "Deployment", "odd", &pod)]);
        assert!(!format!("{refused:?}").contains("hunter2"), "{refused:#?}");
        assert_refused(refused, refusal);
    }
    assert_eq!(gce.cloud.calls.count("*"), 0);
}
