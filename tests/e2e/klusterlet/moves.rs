//! A change of mode or namespace.

use lab::consistently;

use super::*;

/// ocm#263
#[test]
fn a_change_of_mode_leaves_what_a_fresh_install_would() {
    let operator = shared();
    let mut installed = Vec::new();
    for mode in ["Default", "Singleton"] {
        install(operator, "modes", mode, &json!({}));
        installed.push(objects_of(operator.cluster(), "modes"));
    }
    for (mode, first) in ["Default", "Singleton"].into_iter().zip(&installed) {
        install(operator, "modes", mode, &json!({}));
        eventually("the objects are as the first time", || objects_of(operator.cluster(), "modes") == *first);
    }
    assert!(installed[1].iter().all(|path| !path.contains("registration-sa") && !path.contains("work-agent")));
    let generations = operator.klusterlet("modes").unwrap()["status"]["generations"].take();
    assert_eq!(items(&generations).iter().map(|entry| &entry["name"]).collect::<Vec<_>>(), ["modes-agent"]);
}

#[test]
fn another_klusterlets_deployment_is_not_taken_for_a_former_one() {
    let (operator, together) = (shared(), json!({"namespace": namespace_of("twin")}));
    install(operator, "twin-work", "Singleton", &together);
    let theirs = agent(operator, "twin", "work-agent");
    install(operator, "twin", "Singleton", &together);
    operator.remove_klusterlet("twin");
    assert_eq!(agent(operator, "twin", "work-agent"), theirs);
}

/// ocm#442
#[test]
fn the_old_namespace_goes_only_once_the_new_one_is_applied() {
    let (operator, cluster) = (shared(), shared().cluster());
    install(operator, "mover", "Default", &json!({}));
    // With no cluster name and no hub secret there, the new namespace cannot be completed.
    let moved = json!({"namespace": namespace_of("moved"), "clusterName": null});
    operator.put_klusterlet("mover", &spec("mover", "Default", &moved));
    operator.wait_condition("mover", "Applied", "False/KlusterletApplyFailed");
    consistently(A_WHILE, "the old namespace stays", || has_namespace(cluster, &namespace_of("mover")));

    operator.put_secret(&namespace_of("moved"), "hub-kubeconfig-secret", &[("cluster-name", "cluster1")]);
    operator.wait_applied("mover");
    eventually("the old namespace is deleted", || !has_namespace(cluster, &namespace_of("mover")));
    assert!(has_namespace(cluster, &namespace_of("moved")) && has_namespace(cluster, ADDON_NAMESPACE));
    assert!(cluster.get(&agent_path("mover", "registration-agent")).is_none());
}

#[test]
fn one_that_moves_out_of_a_shared_namespace_leaves_nothing_that_would_keep_it() {
    let (operator, cluster) = (shared(), shared().cluster());
    install(operator, "landlord", "Singleton", &json!({}));
    install(operator, "lodger", "Singleton", &json!({"namespace": namespace_of("landlord")}));
    install(operator, "lodger", "Singleton", &json!({}));
    assert!(objects_of(cluster, "lodger").iter().all(|object| !object.contains("landlord")));
    assert!(has_namespace(cluster, &namespace_of("landlord")));
    operator.remove_klusterlet("landlord");
    assert!(!has_namespace(cluster, &namespace_of("landlord")));
}

#[test]
fn the_operator_does_not_delete_its_own_namespace_after_a_move() {
    let (mut operator, home) = (Operator::new(BINARY).unwrap(), namespace_of("home"));
    operator.live_in(&home).start();
    install(&operator, "home", "Singleton", &json!({}));
    install(&operator, "home", "Singleton", &json!({"namespace": namespace_of("away")}));
    operator.remove_klusterlet("home");
    assert!(has_namespace(operator.cluster(), &home) && !has_namespace(operator.cluster(), ADDON_NAMESPACE));
}
