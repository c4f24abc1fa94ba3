use super::*;

const SECURE: [(&str, &str); 3] =
    [("protocol-port", "https:443,http:80"), ("cert-id", "cert-one"), ("forward-port", "80:443")];

/// Each annotation, a value, its parameter, and the listeners that take it.
const SETTINGS: [(&str, &str, &str, &str); 30] = [
    ("scheduler", "wlc", "Scheduler", "tcp udp http https"),
    ("acl-status", "on", "AclStatus", "tcp udp http https"),
    ("acl-type", "white", "AclType", "tcp udp http https"),
    ("acl-id", "acl-1,acl-2", "AclId", "tcp udp http https"),
    ("healthy-threshold", "4", "HealthyThreshold", "tcp udp http https"),
    ("unhealthy-threshold", "5", "UnhealthyThreshold", "tcp udp http https"),
    ("health-check-interval", "6", "HealthCheckInterval", "tcp udp http https"),
    ("health-check-connect-port", "7", "HealthCheckConnectPort", "tcp udp http https"),
    ("health-check-switch", "off", "HealthCheckSwitch", "tcp udp"),
    ("health-check-connect-timeout", "8", "HealthCheckConnectTimeout", "tcp udp"),
    ("connection-drain", "on", "ConnectionDrain", "tcp udp"),
    ("connection-drain-timeout", "30", "ConnectionDrainTimeout", "tcp udp"),
    ("health-check-type", "http", "HealthCheckType", "tcp"),
    ("persistence-timeout", "600", "PersistenceTimeout", "tcp"),
    ("established-timeout", "60", "EstablishedTimeout", "tcp"),
    ("health-check-uri", "/up?a=b&c", "HealthCheckURI", "tcp http https"),
    ("health-check-domain", "a.example", "HealthCheckDomain", "tcp http https"),
    ("health-check-httpcode", "http_2xx,http_3xx", "HealthCheckHttpCode", "tcp http https"),
    ("health-check-timeout", "9", "HealthCheckTimeout", "http https"),
    ("health-check-method", "get", "HealthCheckMethod", "http https"),
    ("sticky-session", "on", "StickySession", "http https"),
    ("sticky-session-type", "server", "StickySessionType", "http https"),
    ("cookie", "id", "Cookie", "http https"),
    ("cookie-timeout", "1800", "CookieTimeout", "http https"),
    ("idle-timeout", "20", "IdleTimeout", "http https"),
    ("request-timeout", "90", "RequestTimeout", "http https"),
    ("xforwardedfor-proto", "on", "XForwardedFor_proto", "http https"),
    ("xforwardedfor-slbport", "on", "XForwardedFor_SLBPORT", "http https"),
    ("xforwardedfor-clientsrcport", "on", "XForwardedFor_ClientSrcPort", "http https"),
    ("tls-cipher-policy", "tls_cipher_policy_1_2", "TLSCipherPolicy", "https"),
];

#[test]
fn each_setting_reaches_its_protocols_on_creation_and_on_a_change() {
    let lab = running(1);
    let mut settings: Vec<_> = SETTINGS.iter().map(|(name, value, ..)| (*name, *value)).collect();
    settings.extend([("proxy-protocol", "on"), ("http2-enabled", "off"), ("health-check-flag", "on")]);
    let four = |name, first: u16| {
        let protocols = format!("udp:{},http:{},https:{}", first + 1, first + 2, first + 3);
        service(
            name,
            &[first, first + 1, first + 2, first + 3],
            &[("protocol-port", &protocols), ("cert-id", "cert-one")],
        )
    };
    lab.add_balancer(&four("made", 10).with(&annotated(&settings)));
    lab.add_balancer(&four("changed", 20));
    assert_holds(&lab.balancer("changed")["listeners"]["http:22"], &json!({"HealthCheck": "off", "Scheduler": "rr"}));
    lab.change_service("changed", &annotated(&settings));

    for (name, first) in [("made", 10), ("changed", 20)] {
        let listeners = lab.balancer(name)["listeners"].take();
        for (port, protocol) in (first..).zip(["tcp", "udp", "http", "https"]) {
            let listener = &listeners[format!("{protocol}:{port}")];
            for (_, value, parameter, protocols) in SETTINGS {
                let expected = protocols
                    .split(' ')
                    .any(|taker| taker == protocol)
                    .then(|| value.parse::<i64>().map_or(json!(value), Value::from));
                assert_eq!(listener.get(parameter), expected.as_ref(), "{parameter} of {name} {protocol}");
            }
            let expected = json!({
                "ProxyProtocolV2Enabled": (port < first + 2).then_some("true"),
                "EnableHttp2": (protocol == "https").then_some("off"),
                "HealthCheck": null, "Status": "running",
            });
            assert_holds(listener, &expected);
        }
    }
    lab.cloud.calls.forget();
    lab.change_service("changed", &json!({"metadata": {"annotations": {"note": "any"}}}));
    assert_eq!(writes(&lab), [""; 0]);
}

#[test]
fn ports_come_and_go_and_a_listener_of_the_users_stays() {
    let lab = running(1);
    lab.add_balancer(&service("web", &[80, 81], &[]));
    let (id, group) = (lab.balancer_id("web"), group_id(&lab, "web", GROUP));
    lab.cloud.console(
        "slb:CreateLoadBalancerTCPListener",
        &json!({"LoadBalancerId": id, "ListenerPort": 22, "VServerGroupId": group}),
    );
    lab.cloud.console("slb:StopLoadBalancerListener", &json!({"LoadBalancerId": id, "ListenerPort": 80}));

    let mut changes = ports(&[80, 53, 54]);
    changes["spec"]["ports"][2]["port"] = 53.into();
    changes["spec"]["ports"][2]["protocol"] = "UDP".into();
    lab.change_service("web", &changes);
    let balancer = lab.balancer("web");
    assert_eq!(keys(&balancer["listeners"]), ["tcp:22", "tcp:53", "tcp:80", "udp:53"]);
    assert_eq!(keys(&balancer["groups"]), ["k8s/30053/web/default/c0ffee", "k8s/30054/web/default/c0ffee", GROUP]);
    assert_eq!(
        [&balancer["listeners"]["tcp:80"]["Status"], &balancer["listeners"]["tcp:22"]["Status"]],
        ["running", "stopped"]
    );
}

#[test]
fn a_listener_moves_to_a_new_group_only_when_that_is_full() {
    let lab = running(1);
    lab.add_balancer(&web(&[]));
    lab.cloud.calls.forget();
    lab.change_service("web", &json!({"spec": {"ports": [{"port": 80, "nodePort": 30099}]}}));
    let expected = [
        "CreateVServerGroup",
        "AddVServerGroupBackendServers",
        "SetLoadBalancerTCPListenerAttribute",
        "DeleteVServerGroup",
    ];
    assert_eq!(writes(&lab), expected);
}

#[test]
fn a_redirect_comes_after_its_target_and_goes_before_it() {
    let lab = running(1);
    lab.add_balancer(&service("web", &[80, 443], &SECURE));
    assert_holds(&lab.balancer("web")["listeners"]["http:80"], &json!({"ListenerForward": "on", "ForwardPort": 443}));
    lab.change_service("web", &annotated(&[("forward-port", "")]));
    assert_holds(&lab.balancer("web")["listeners"]["http:80"], &json!({"ListenerForward": null, "group": GROUP}));
    lab.change_service("web", &annotated(&SECURE));
    lab.change_service("web", &annotated(&[("protocol-port", "")]));
    assert_eq!(keys(&lab.balancer("web")["listeners"]), ["tcp:443", "tcp:80"]);
    assert_eq!(passes(&lab, "Fail"), 0);
}

#[test]
fn certificates_and_domain_extensions_change() {
    let lab = running(1);
    lab.add_balancer(
        &service("web", &[80, 443], &SECURE).set("domain-extensions", "a.example:cert-a,b.example:cert-b"),
    );
    lab.change_service(
        "web",
        &annotated(&[("cert-id", "cert-two"), ("domain-extensions", "a.example:cert-new, c.example:cert-c")]),
    );
    let expected =
        json!({"ServerCertificateId": "cert-two", "domains": {"a.example": "cert-new", "c.example": "cert-c"}});
    assert_holds(&lab.balancer("web")["listeners"]["https:443"], &expected);

    for (certificate, words) in [("cert-expired", "has expired"), ("cert-missing", "no such certificate")] {
        lab.annotate("web", "cert-id", Some(certificate));
        lab.cluster.wait_event_saying("web", FAILED, words);
        assert_holds(&lab.balancer("web")["listeners"]["https:443"], &expected);
    }
}

#[test]
fn a_listener_is_not_deleted_for_one_that_cannot_be_made() {
    let lab = running(1);
    lab.add_balancer(&web(&[]));
    lab.cloud.calls.forget();
    for (changes, words) in [
        (&[("protocol-port", "https:80")][..], "cert-id is not set"),
        (&[("cert-id", "cert-missing")], "no such certificate"),
        (&[("protocol-port", "http:80"), ("sticky-session", "on")], "sticky-session-type is not set"),
        (&[("sticky-session", "off"), ("forward-port", "80:443")], "no listener https:443"),
    ] {
        lab.cluster.patch_service("web", &annotated(changes));
        lab.cluster.wait_event_saying("web", FAILED, words);
    }
    assert_eq!(writes(&lab), [""; 0]);
}

#[test]
fn tcp_and_udp_on_one_port_share_the_listener_that_is_named_for_it() {
    let lab = running(1);
    let port =
        |protocol: &str| json!({"name": protocol.to_lowercase(), "protocol": protocol, "port": 443, "nodePort": 30443});
    let service = web(&[("protocol-port", "https:443"), ("cert-id", "cert-one"), ("network-type", "alibaba")]);
    lab.add_balancer(&service.spec(&json!({"ports": [port("TCP"), port("UDP")]})));
    lab.change_service("web", &annotated(&[("cert-id", "cert-two")]));
    let listeners = lab.balancer("web")["listeners"].take();
    assert_eq!(
        (keys(&listeners), &listeners["https:443"]["ServerCertificateId"]),
        (vec!["https:443"], &json!("cert-two"))
    );
}
