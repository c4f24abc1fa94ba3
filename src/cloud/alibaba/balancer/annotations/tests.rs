use serde_json::json;

use super::*;

fn service(annotations: &[(&str, &str)]) -> Service {
    let key = |name: &str| if name.contains('/') { name.to_owned() } else { format!("{PREFIX}{name}") };
    Service {
        annotations: annotations.iter().map(|(name, value)| (key(name), (*value).into())).collect(),
        ..Service::default()
    }
}

fn sent(kind: Kind, place: Place, annotations: &[(&str, &str)]) -> Result<Value> {
    Annotations::new(&service(annotations), kind).parameters(place).map(|parameters| json!(parameters))
}

#[test]
fn every_annotation_reads_under_both_prefixes_and_the_newer_wins() {
    for annotation in ALL.iter().filter(|annotation| !annotation.name.contains('/')) {
        let older = format!("{OLDER_PREFIX}{}", annotation.name);
        let read =
            |given: &[(&str, &str)]| Annotations::new(&service(given), Kind::Clb).text(annotation).map(str::to_owned);
        assert_eq!(read(&[(&older, "old")]).as_deref(), Some("old"));
        assert_eq!(read(&[(&older, "old"), (annotation.name, "new")]).as_deref(), Some("new"));
        assert_eq!(read(&[(&older, "old"), (annotation.name, "")]), None);
    }
}

#[test]
fn values_become_the_parameters_of_their_place() {
    let given = [
        ("scheduler", "WRR"),
        ("persistence-timeout", "0"),
        ("established-timeout", "0"),
        ("proxy-protocol", "yes"),
        ("acl-id", "a, b"),
        ("idle-timeout", "900"),
    ];
    let expected = json!({ "Scheduler": "wrr", "PersistenceTimeout": 0, "ProxyProtocolV2Enabled": false });
    assert_eq!(sent(Kind::Clb, Place::TcpListener, &given).unwrap(), expected);
    let expected = json!({ "IdleTimeout": 900, "ProxyProtocolEnabled": false });
    assert_eq!(sent(Kind::Nlb, Place::NlbListener, &given).unwrap(), expected);
    let initial = Annotations::new(&service(&given[4..5]), Kind::Clb).initial_parameters(Place::UdpListener).unwrap();
    assert_eq!(json!(initial), json!({ "Scheduler": "rr", "AclId": ["a", "b"] }));
}

#[test]
fn an_error_names_the_annotation_and_what_it_may_be() {
    for (name, value, allowed) in [
        ("idle-timeout", "900", "an integer from 1 to 60"),
        ("idle-timeout", "1m", "an integer from 1 to 60"),
        ("sticky-session", "true", "`on` or `off`"),
        ("scheduler", "fast", "`rr`, `wrr`, `wlc`, `sch`, `tch` or `qch`"),
    ] {
        let error = sent(Kind::Clb, Place::HttpListener, &[(name, value)]).unwrap_err().to_string();
        assert_eq!(error, format!("annotation {PREFIX}{name} is {value:?}: it must be {allowed}"));
    }
}

#[test]
fn what_waits_for_a_switch_is_not_judged() {
    let given = [("health-check-interval", "soon"), ("health-check-flag", "off")];
    assert_eq!(sent(Kind::Nlb, Place::NlbHealthCheck, &given).unwrap(), json!({ "HealthCheckEnabled": false }));
    assert!(Annotations::new(&service(&given), Kind::Nlb).check_numbers().is_ok());
    assert!(Annotations::new(&service(&given), Kind::Clb).check_numbers().is_err());
}

#[test]
fn a_likely_mistake_gets_a_remark() {
    for (name, value, reason, part) in [
        ("helth-check-uri", "/", "UnknownAnnotation", "loadbalancer-health-check-uri?"),
        ("backend-type", "eni", "UnknownAnnotation", "service.beta.kubernetes.io/backend-type?"),
        ("force-override-listeners", "True", "InvalidAnnotation", "`true` or `false`"),
        ("zone-maps", "a:b", "InvalidAnnotation", "no effect on this CLB"),
    ] {
        let remarks =
            Annotations::new(&service(&[(name, value), ("example.com/x", "y"), ("name", "a")]), Kind::Clb).remarks();
        assert!(matches!(&remarks[..], [(given, note)] if *given == reason && note.ends_with(part)), "{remarks:?}");
    }
}
