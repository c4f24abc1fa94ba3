use super::*;

/// Runs it to its end, checks that it wrote nothing but its report, and gives that.
fn dry_run(lab: &mut Alibaba) -> Value {
    lab.kill().cloud.calls.forget();
    lab.cluster.forget_requests();
    let output = lab.flag("--dry-run=true").with_routes().flag("--controllers=node,route,service").manager.run();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(writes(lab), [""; 0]);
    assert!(lab.cluster.requests().iter().all(|request| !request.is_write() || request.resource == "events"));
    let event = lab.cluster.get("/api/v1/namespaces/kube-system/events/CloudControllerManagerPrecheckResult").unwrap();
    assert_eq!(
        [&event["type"], &event["reason"], &event["involvedObject"]["name"]],
        ["Normal", "Success", "ccm-precheck-pod"]
    );
    serde_json::from_str(event["message"].as_str().unwrap()).unwrap()
}

#[test]
fn a_dry_run_reports_each_write_and_makes_none() {
    let mut lab = running(1);
    lab.add_balancer(&web(&[("scheduler", "rr")]));
    lab.add_balancer(&service("going", &[81], &[("delete-protection", "off")]));
    assert_eq!(
        dry_run(&mut lab),
        json!({"State": "Success", "Reason": "ccm initial process finished", "CheckResults": null})
    );

    // The hash still matches, and yet the listener is looked at.
    edit_listener(&lab, "web", &json!({"Scheduler": "sch"}));
    lab.add_node(2);
    lab.cluster.delete_service("going");
    lab.cluster.create(&service("new", &[82], &[]));
    lab.cluster.create(&service("bad", &[83], &[("scheduler", "fast")]));
    let check = dry_run(&mut lab)["CheckResults"][0].take();
    assert_holds(&check, &json!({"Name": "ccmSLB", "FailedCount": 4, "UnknownCount": 1, "PassCount": 0}));
    let new = json!({
        "Name": "default/new", "Id": "", "MessageLevel": "error", "MessageCode": "CreateSLB", "AffectCode": "CreateSLB",
        "AdviseCode": "ccmSLB", "Message": "",
    });
    assert_eq!(check["instanceResults"]["default/new"], new);
    let group = format!("default/web/{}", group_id(&lab, "web", GROUP).as_str().unwrap());
    for (name, code) in [
        ("default/going", "DeleteSLB"),
        ("default/web/80", "UpdateListener"),
        (&group, "AddVServerGroupBackendServers"),
        ("default/bad", FAILED),
    ] {
        assert_eq!(check["instanceResults"][name]["MessageCode"], code, "{check:#}");
    }
}

#[test]
fn the_report_lists_twenty_and_counts_all() {
    let mut lab = lab_with(1);
    (1..=21).for_each(|port| drop(lab.cluster.create(&service(&format!("web-{port}"), &[port], &[]))));
    let check = dry_run(&mut lab)["CheckResults"][0].take();
    assert_eq!((keys(&check["instanceResults"]).len(), &check["FailedCount"]), (20, &json!(21)));
}
