//! What a Klusterlet turns into, and what its status says.

use lab::{consistently, object::name};

use super::*;

#[test]
fn the_work_half_waits_for_the_hub_secret_and_the_cluster_name_in_it() {
    let (operator, namespace) = (shared(), namespace_of("unnamed"));
    operator.put_klusterlet("unnamed", &spec("unnamed", "Default", &json!({"clusterName": null})));
    let waiting = operator.wait_condition("unnamed", "Applied", "False/KlusterletApplyFailed");
    assert!(text(&waiting["message"]).contains("spec.clusterName"), "{waiting}");
    assert!(arguments(&agent(operator, "unnamed", "registration-agent")).contains(&"--spoke-cluster-name="));
    operator.wait_condition("unnamed", "WorkDesiredDegraded", "True/GetDeploymentFailed");

    operator.put_secret(&namespace, "hub-kubeconfig-secret", &[("cluster-name", "made-up")]);
    operator.wait_applied("unnamed");
    let work = eventually("the work half is scaled up", || {
        Some(agent(operator, "unnamed", "work-agent")).filter(|work| work["spec"]["replicas"] == 1)
    });
    assert_eq!(arguments(&work)[..3], ["/work", "agent", "--spoke-cluster-name=made-up"]);
}

#[test]
fn availability_follows_the_deployments() {
    let operator = shared();
    install(operator, "pods", "Singleton", &json!({}));
    operator.wait_condition("pods", "Available", "False/NoAvailablePods");
    operator.wait_condition("pods", "WorkDesiredDegraded", "True/UnavailablePods");

    let running = json!({"status": {"replicas": 1, "readyReplicas": 1, "availableReplicas": 1}});
    operator.cluster().patch(&format!("{}/status", agent_path("pods", "agent")), &running);
    operator.wait_condition("pods", "Available", "True/KlusterletAvailable");
    operator.wait_condition("pods", "RegistrationDesiredDegraded", "False/DeploymentsFunctional");
    assert_eq!(
        operator.wait_condition("pods", "WorkDesiredDegraded", "False/DeploymentsFunctional")["observedGeneration"],
        1
    );
}

#[test]
fn several_hubs_and_grpc_reach_both_halves() {
    let secrets = json!({"kubeConfigSecrets": [{"name": "east"}, {"name": "west"}]});
    let registration = json!({
        "featureGates": [{"feature": "MultipleHubs", "mode": "Enable"}],
        "bootstrapKubeConfigs": {"type": "LocalSecrets", "localSecretsConfig": secrets},
        "registrationDriver": {"authType": "grpc"},
    });
    install(shared(), "hubs", "Default", &json!({"registrationConfiguration": registration}));
    let registration = agent(shared(), "hubs", "registration-agent");
    assert_eq!(
        arguments(&registration)[3..],
        [
            "--bootstrap-kubeconfigs=/spoke/east/kubeconfig",
            "--bootstrap-kubeconfigs=/spoke/west/kubeconfig",
            "--hub-connection-timeout-seconds=600",
            "--feature-gates=MultipleHubs=true",
            "--kube-api-qps=50",
            "--kube-api-burst=100",
            "--registration-auth=grpc",
            "--grpc-bootstrap-config=/spoke/bootstrap/config.yaml",
            "--grpc-config=/spoke/hub-kubeconfig/config.yaml",
        ]
    );
    let volumes: Vec<_> = items(&pod(&registration)["volumes"]).iter().map(|volume| text(&volume["name"])).collect();
    assert_eq!(volumes, ["east", "west", "hub-kubeconfig", "tmpdir"]);
    assert!(arguments(&agent(shared(), "hubs", "work-agent")).contains(&"--cloudevents-client-id=cluster1-work-agent"));
}

/// ocm#1644
#[test]
fn cluster_annotations_are_sorted_stay_text_and_never_roll_the_pods() {
    let annotations = json!({
        "agent.open-cluster-management.io/z": "$(POD_NAME)",
        "agent.open-cluster-management.io/a": "one,two=2",
        "example.com/skipped": "x",
    });
    let operator = shared();
    install(operator, "noted", "Singleton", &json!({"registrationConfiguration": {"clusterAnnotations": annotations}}));
    let expected = "--cluster-annotations=\"agent.open-cluster-management.io/a=one,two=2\",\
                    agent.open-cluster-management.io/z=$$(POD_NAME)";
    assert!(arguments(&agent(operator, "noted", "agent")).contains(&expected));
    let mut round = 0;
    consistently(A_WHILE, "the Deployment is as first written", || {
        round += 1;
        let nudge = json!({"metadata": {"annotations": {"round": round.to_string()}}});
        operator.cluster().patch(&Operator::klusterlet_path("noted"), &nudge);
        agent(operator, "noted", "agent")["metadata"]["generation"] == 1
    });
}

#[test]
fn a_restart_writes_nothing_but_what_changed_while_it_was_down() {
    let mut operator = private(&[]);
    let placed = json!({"nodePlacement": {"nodeSelector": {"infra": ""}}, "priorityClassName": "agents"});
    let limits =
        json!({"type": "ResourceRequirement", "resourceRequirements": {"limits": {"cpu": "0.5", "memory": 1024}}});
    let policies = json!({"featureGates": [{"feature": "NetworkPolicies", "mode": "Enable"}]});
    install(
        &operator,
        "same",
        "Default",
        &json!({"resourceRequirement": limits, "registrationConfiguration": policies}),
    );
    install(&operator, "edited", "Singleton", &placed);
    for klusterlet in ["same", "edited"] {
        operator.wait_condition(
            klusterlet,
            "HubConnectionDegraded",
            "True/BootstrapSecretMissing,HubKubeConfigSecretMissing",
        );
    }
    assert!(operator.terminate().success());

    let stopped = std::time::SystemTime::now();
    operator.put_klusterlet("edited", &spec("edited", "Singleton", &json!({})));
    operator.start().wait_applied("edited");
    let edited = agent(&operator, "edited", "agent");
    assert_eq!((&pod(&edited)["nodeSelector"], &pod(&edited)["priorityClassName"]), (&Value::Null, &Value::Null));
    consistently(A_WHILE, "only the edited Klusterlet's objects are written", || {
        let mut writes = operator.requests().into_iter().filter(|request| request.is_write() && request.time > stopped);
        writes.all(|write| write.name.starts_with("edited") || write.name == "klusterlet-lock")
    });
    assert!(operator.requests().iter().all(|request| request.code != 403 || request.name.starts_with("extension-")));
}

#[test]
fn definitions_carry_the_matched_release_and_a_later_releases_are_left_alone() {
    let operator = private(&[]);
    install(&operator, "crds", "Singleton", &json!({}));
    let all = operator.cluster().list("/apis/apiextensions.k8s.io/v1/customresourcedefinitions");
    let version = |crd: &Value| crd["metadata"]["annotations"]["operator.open-cluster-management.io/version"].clone();
    let ours: Vec<_> = all.iter().filter(|crd| version(crd) == "1.3.0").map(name).collect();
    let claims = "clusterclaims.cluster.open-cluster-management.io";
    assert_eq!(ours, ["appliedmanifestworks.work.open-cluster-management.io", claims]);

    let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{claims}");
    let written_by = |release: &str| {
        let annotations = json!({"operator.open-cluster-management.io/version": release});
        let changes = json!({"metadata": {"annotations": annotations}, "spec": {"names": {"shortNames": ["cc"]}}});
        operator.cluster().patch(&path, &changes);
    };
    let has_short_name = || operator.cluster().get(&path).unwrap()["spec"]["names"]["shortNames"].is_array();
    written_by("1.10.0");
    consistently(A_WHILE, "the later release's CRD stays", has_short_name);
    written_by("1.2.0");
    eventually("the earlier release's CRD is replaced", || !has_short_name());
    written_by("soon");
    operator.wait_condition("crds", "Applied", "False/CRDApplyFailed");
}

#[test]
fn a_missing_right_names_the_step_that_failed() {
    let mut operator = Operator::new(BINARY).unwrap();
    let path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/klusterlet";
    let stock = operator.cluster().get(path).unwrap()["rules"].take();
    let without = |operator: &Operator, resource: &str| {
        let mut rules = stock.clone();
        for rule in rules.as_array_mut().unwrap() {
            rule["resources"].as_array_mut().unwrap().retain(|listed| listed != resource);
        }
        operator.cluster().patch(path, &json!({"rules": rules}));
    };
    without(&operator, "clusterrolebindings");
    operator.start().put_klusterlet("weak", &spec("weak", "Singleton", &json!({})));
    let failed = operator.wait_condition("weak", "Applied", "False/ManagedClusterResourceApplyFailed");
    assert!(text(&failed["message"]).contains("ClusterRoleBinding"), "{failed}");
    assert!(operator.klusterlet("weak").unwrap()["status"]["relatedResources"].is_null());
    without(&operator, "rolebindings");
    operator.wait_condition("weak", "Applied", "False/ManagementClusterResourceApplyFailed");
    without(&operator, "nothing");
    operator.wait_applied("weak");
}
