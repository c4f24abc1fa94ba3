use proptest::{
    collection::{btree_set, vec},
    option,
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use super::*;
use crate::cloud::alibaba::{
    api::Params,
    balancer::{
        Kind,
        annotations::{self, Annotations, Parameters},
    },
    nlb::{
        live,
        wanted::{self, Ports, Protocol, Socket},
    },
};

/// Stores parameters as the cloud would report them: switches as such, and all else as text.
fn store(mut object: Value, params: &Params) -> Value {
    for (name, text) in params.iter() {
        let value = text.parse::<bool>().map_or_else(|_| json!(text), Value::from);
        match name.split_once('.') {
            Some(("HealthCheckConfig", field)) => object["HealthCheck"][field] = value,
            _ => object[name] = value,
        }
    }
    object
}

fn read<T: serde::de::DeserializeOwned>(objects: &Value) -> T {
    T::deserialize(objects).unwrap()
}

fn parameters(number: &'static str, switch: &'static str) -> impl Strategy<Value = Parameters> {
    (option::of(1..4), option::of(any::<bool>())).prop_map(move |(count, is_on)| {
        let pairs = [(number, count.map(Value::from)), (switch, is_on.map(Value::from))];
        pairs.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    })
}

fn socket() -> impl Strategy<Value = Socket> {
    let protocols = proptest::sample::select(vec![Protocol::Tcp, Protocol::Udp, Protocol::TcpSsl]);
    (protocols, 1..5_u16, 0..2_u16)
        .prop_map(|(protocol, first, more)| Socket { protocol, ports: Ports { first, last: first + more } })
}

fn some_listeners(owner: &'static str) -> impl Strategy<Value = Vec<wanted::Listener>> {
    vec((socket(), parameters("IdleTimeout", "ProxyProtocolEnabled")), 0..5).prop_map(move |all| {
        let mut listeners: Vec<wanted::Listener> = Vec::new();
        for (socket, parameters) in all {
            if !listeners.iter().any(|other| other.socket.clashes_with(socket)) {
                listeners.push(wanted::Listener {
                    socket,
                    description: format!("{owner} {socket}"),
                    group: (String::new(), None),
                    parameters,
                    proxy_protocol: Parameters::new(),
                    additional_certificates: None,
                });
            }
        }
        listeners
    })
}

fn a_group() -> impl Strategy<Value = wanted::Group> {
    let settings = parameters("ConnectionDrainTimeout", "ConnectionDrainEnabled");
    (socket(), settings, parameters("HealthCheckInterval", "HealthCheckEnabled")).prop_map(
        |(socket, parameters, health_check)| wanted::Group {
            name: "g".into(),
            socket,
            is_by_address: false,
            has_ipv6: false,
            parameters,
            health_check,
        },
    )
}

fn a_firewall(description: &'static str) -> impl Strategy<Value = wanted::Firewall> {
    btree_set("(10\\.[0-2]\\.0\\.0/16|fd0[01]::/16|0\\.0\\.0\\.0/0)", 1..4).prop_map(move |ranges| wanted::Firewall {
        name: "f".into(),
        description: description.into(),
        ranges: ranges.iter().map(|range| range.parse().unwrap()).collect(),
    })
}

fn apply_rules(wanted: &wanted::Firewall, group: &mut live::SecurityGroup) {
    let rules = |writes: Vec<Write>| -> Vec<live::Rule> {
        let mut numbered = json!({});
        for (name, value) in writes.iter().flat_map(|write| write.call.params.iter()) {
            if let Some((number, field)) = name.strip_prefix("Permissions.").and_then(|rest| rest.split_once('.')) {
                numbered[number][field] = value.into();
            }
        }
        numbered.as_object().unwrap().values().map(read).collect()
    };
    let Swap { add, remove } = firewall::rules(wanted, group);
    let (held, removed) = (&mut group.permissions.permission, rules(remove));
    held.retain(|rule| !removed.iter().any(|gone| (&gone.policy, gone.source()) == (&rule.policy, rule.source())));
    held.extend(rules(add));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn applied_listeners_leave_nothing_to_do(before in some_listeners("old"), wanted in some_listeners("new")) {
        let made = |listener, group| store(json!({}), &listeners::create(listener, "nlb", group).call.params);
        let cloud: Value = before.iter().map(|listener| made(listener, "old")).collect();
        let held: Vec<live::Listener> = read(&cloud);
        let plan = listeners::plan(&wanted, &held, |_| true);
        let kept = plan.pairs.iter().filter(|(_, live)| live.is_some()).count();
        prop_assert_eq!(kept + plan.in_the_way.len() + plan.left_over.len(), held.len());

        let after: Value = plan.pairs.iter().map(|(wanted, live)| match live {
            None => made(wanted, "new"),
            Some(live) => {
                let stored = &cloud[held.iter().position(|other| other.description == live.description).unwrap()];
                listeners::update(wanted, live, "new").iter().fold(stored.clone(), |object, write| store(object, &write.call.params))
            }
        }).collect();
        let held: Vec<live::Listener> = read(&after);
        let plan = listeners::plan(&wanted, &held, |_| true);
        prop_assert!(plan.in_the_way.is_empty() && plan.left_over.is_empty());
        for (wanted, live) in plan.pairs {
            prop_assert_eq!(listeners::update(wanted, live.unwrap(), "new"), []);
        }
    }

    #[test]
    fn an_updated_group_leaves_nothing_to_do(before in a_group(), wanted in a_group()) {
        let mut cloud = store(json!({}), &groups::create(&before, &wanted::Home::default()).call.params);
        prop_assert_eq!(groups::update(&before, &read(&cloud)), None);
        if let Some(write) = groups::update(&wanted, &read(&cloud)) {
            cloud = store(cloud, &write.call.params);
        }
        prop_assert_eq!(groups::update(&wanted, &read(&cloud)), None);
    }

    #[test]
    fn applied_rules_leave_nothing_to_do_and_spare_the_users(
        users in a_firewall("by hand"),
        before in a_firewall("ours"),
        wanted in a_firewall("ours"),
    ) {
        let mut group = live::SecurityGroup::default();
        let count = |group: &live::SecurityGroup| group.permissions.permission.iter().filter(|rule| rule.description != "ours").count();
        apply_rules(&users, &mut group);
        let theirs = count(&group);
        apply_rules(&before, &mut group);
        apply_rules(&wanted, &mut group);
        prop_assert_eq!(firewall::rules(&wanted, &group), Swap::default());
        prop_assert_eq!(count(&group), theirs);
    }
}

#[test]
fn the_clouds_own_spelling_is_no_difference() {
    let wanted =
        [("Scheduler", json!("rr")), ("Codes", json!(["a", "b"])), ("Cps", json!(0)), ("CaEnabled", json!(false))];
    let live = read(&json!({ "Scheduler": "Rr", "Codes": ["b", "a"], "Url": "/A" }));
    assert_eq!(attributes::compare(Change::update("x", "y"), &wanted.into(), &live).fields, []);
    assert_eq!(attributes::compare(Change::update("x", "y"), &[("Url", json!("/a"))].into(), &live).fields.len(), 1);
}

#[test]
fn a_service_without_annotations_changes_nothing_of_its_balancer() {
    let live = read(&json!({
        "LoadBalancerName": "renamed", "AddressType": "Intranet", "BandwidthPackageId": "cbwp-1",
        "SecurityGroupIds": ["sg-1"], "Tags": [{ "TagKey": "team", "TagValue": "a" }],
    }));
    let wanted = wanted::Balancer::default();
    assert_eq!(balancer::update(&wanted, &live), []);
    assert_eq!(balancer::security_groups(&wanted, None, &live), Swap::default());
}

#[test]
fn fuzz_port_ranges_are_in_order_or_refused() {
    let port = json!({ "port": 80, "protocol": "TCP", "nodePort": 30080 });
    crate::fuzz::texts(&["80-100:80", "1-65535:80,2-3:81", "tcpssl:80"], |text| {
        for annotation in [&annotations::LISTENER_PORT_RANGE, &annotations::PROTOCOL_PORT] {
            let given = json!({ annotation.key(): text, "service.beta.kubernetes.io/backend-type": "eni" });
            let service =
                read(&json!({ "metadata": { "name": "web", "annotations": given }, "spec": { "ports": [port] } }));
            let sockets = Socket::all(&service, Annotations::new(&service, Kind::Nlb)).unwrap_or_default();
            assert!(sockets.iter().all(|socket| socket.ports.first <= socket.ports.last));
        }
    });
}
