//! Listeners, their certificates and port ranges.

use lab::alibaba::{Annotated as _, Pod};
use serde_json::json;

use super::{
    FAILED, GROUP, annotated, assert_a_restart_writes_nothing, assert_holds, group_id, keys, listener_id, ports,
    running, service, wait_passes, web,
};

#[test]
fn tls_settings_reach_only_tls_listeners_on_creation_and_on_a_change() {
    let mut lab = running(1);
    let many: Vec<_> = (10..27).map(|number| format!("cert-{number}")).collect();
    let annotations = [
        ("protocol-port", "tcpssl:443,UDP:53"),
        ("idle-timeout", "60"),
        ("cps", "100"),
        ("proxy-protocol", "ON"),
        ("ppv2-pvl-vpc-id-enabled", "on"),
        ("cert-id", "cert-1"),
        ("cacert", "on"),
        ("cacert-id", "ca-1"),
        ("tls-cipher-policy", "tls_cipher_policy_1_2"),
        ("alpn", "on"),
        ("alpn-policy", "HTTP2Only"),
        ("additional-cert-ids", &many.join(",")),
    ];
    lab.add_balancer(&service("web", &[53, 443], &annotations));
    let plain = json!({"IdleTimeout": 60, "Cps": 100, "ProxyProtocolEnabled": true, "ProxyProtocolV2Config": {"Ppv2VpcIdEnabled": true}});
    let mut tls = json!({
        "CertificateIds": ["cert-1"], "CaEnabled": true, "CaCertificateIds": ["ca-1"], "AlpnEnabled": true,
        "SecurityPolicyId": "tls_cipher_policy_1_2", "AlpnPolicy": "HTTP2Only", "additional_certificates": many,
    });
    let listeners = lab.balancer("web")["listeners"].take();
    assert_holds(&listeners["UDP:53"], &plain);
    assert_eq!(keys(&listeners["UDP:53"]).len(), keys(&plain).len() + 2);
    assert_holds(&listeners["TCPSSL:443"], &plain);
    assert_holds(&listeners["TCPSSL:443"], &tls);
    assert_a_restart_writes_nothing(&mut lab, "web");

    let changes = [
        ("cert-id", "cert-2"),
        ("additional-cert-ids", "cert-10,cert-9"),
        ("cps", "0"),
        ("ppv2-pvl-ep-id-enabled", "on"),
    ];
    lab.change_service("web", &annotated(&changes));
    let changed = json!({"CertificateIds": ["cert-2"], "additional_certificates": ["cert-10", "cert-9"]});
    lab::cloud::merge(&mut tls, &changed);
    let listener = lab.balancer("web")["listeners"]["TCPSSL:443"].take();
    assert_holds(&listener, &tls);
    assert_holds(
        &listener,
        &json!({"Cps": null, "ProxyProtocolV2Config": {"Ppv2VpcIdEnabled": true, "Ppv2PrivateLinkEpIdEnabled": true}}),
    );

    // The cloud may not take a default certificate while that is an additional one.
    lab.cloud.calls.on("nlb:UpdateListenerAttribute").always().fail(400, "DuplicatedParam.CertificateIds");
    lab.cluster.patch_service("web", &annotated(&[("cert-id", "cert-9"), ("additional-cert-ids", "")]));
    let tls = || lab.balancer("web")["listeners"]["TCPSSL:443"].take();
    lab::eventually("the additional ones have gone", || tls()["additional_certificates"].is_null());
    lab.cloud.calls.clear_faults();
    lab::eventually("it is the default", || tls()["CertificateIds"] == json!(["cert-9"]));
}

#[test]
fn ports_and_protocols_change_and_take_their_groups_along() {
    let lab = running(1);
    lab.add_balancer(&service("web", &[80, 81], &[]));
    let by_hand = json!({
        "LoadBalancerId": lab.balancer_id("web"), "ListenerProtocol": "TCP", "ListenerPort": 99, "ServerGroupId": group_id(&lab, GROUP),
    });
    lab.cloud.console("nlb:CreateListener", &by_hand);
    let mut changes = annotated(&[("protocol-port", "tcpssl:80"), ("cert-id", "cert-1")]);
    lab::cloud::merge(&mut changes, &ports(&[80, 82]));
    lab.change_service("web", &changes);
    assert_eq!(keys(&lab.balancer("web")["listeners"]), ["TCP:82", "TCPSSL:80"]);
    let groups = ["k8s.30080.TCPSSL.web.default.c0ffee", "k8s.30082.TCP.web.default.c0ffee"];
    assert_eq!(keys(&lab.cloud.state()["nlb_groups"]), groups);
}

#[test]
fn console_edits_of_a_listener_last_until_the_service_changes() {
    let mut lab = running(1);
    lab.add_balancer(&web(&[("idle-timeout", "60")]));
    let id = listener_id(&lab, "web");
    lab.cloud.console("nlb:UpdateListenerAttribute", &json!({"ListenerId": id, "IdleTimeout": 5, "Cps": 7}));
    lab.cloud.console("nlb:StopListener", &json!({"ListenerId": id}));
    wait_passes(lab.flag("--drift-sweep-period=300ms").restart(), 3);
    assert_eq!(lab.cloud.calls.writes(), [""; 0]);

    lab.change_service("web", &annotated(&[("name", "renamed")]));
    assert_holds(
        &lab.balancer("web")["listeners"]["TCP:80"],
        &json!({"IdleTimeout": 60, "Cps": 7, "ListenerStatus": null}),
    );
}

#[test]
fn a_port_range_leads_to_a_group_that_takes_any_port() {
    let (mut lab, name) = (running(1), "k8s.1000_2000.TCP.web.default.c0ffee");
    let (wanted, pod) =
        (service("web", &[80, 443], &[("listener-port-range", "1000-2000:80")]).eni(), Pod::numbered(1, "node-1"));
    lab.cloud.account().add_interface(pod.interface());
    lab.set_endpoints(&wanted, &[pod]);
    lab.add_balancer(&wanted);
    lab.wait_backends(name, &["Eni eni-pod-1 10.2.0.1 port=0"]);
    assert_eq!(lab.balancer("web")["listeners"]["TCP:1000-2000"], json!({"ListenerDescription": name, "group": name}));
    assert_holds(
        &super::group(&lab, name),
        &json!({"AnyPortEnabled": true, "HealthCheck": {"HealthCheckConnectPort": 8080}}),
    );
    assert_a_restart_writes_nothing(&mut lab, "web");

    for (range, problem) in [("400-500:80", "overlap"), ("9-9:80", "start < end"), ("0-70000:80", "0-70000")] {
        lab.annotate("web", "listener-port-range", Some(range));
        lab.cluster.wait_event_saying("web", FAILED, problem);
    }
    lab.change_service("web", &annotated(&[("listener-port-range", "1500-2500:80")]));
    assert_eq!(keys(&lab.balancer("web")["listeners"]), ["TCP:1500-2500", "TCP:443"]);
}
