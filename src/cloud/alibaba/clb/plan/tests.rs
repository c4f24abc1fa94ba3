use fastrand::Rng;
use serde_json::{Value, json};

use super::*;
use crate::cloud::{
    alibaba::{
        balancer::{
            annotations::*,
            backends::{Backend, Member, Server},
        },
        clb::{
            live::{Domain, Listener, Socket},
            wanted,
        },
    },
    service::Service,
};

/// Does to `live` what the cloud would, and panics where the cloud would refuse.
fn take(live: &mut Live, step: Step, serial: usize) {
    fn at(live: &mut Live, socket: Socket) -> &mut Listener {
        live.listeners.iter_mut().find(|listener| listener.socket == socket).unwrap()
    }
    let id_of = |live: &Live, group| match group {
        GroupRef::Id(id) => id,
        GroupRef::New(name) => live.groups.iter().find(|group| group.named.name == name).unwrap().named.id.clone(),
    };
    match step {
        Step::Modify(_, values) => live.balancer.attributes.extend(values),
        Step::Tag(tags) => live.balancer.tags.extend(tags),
        Step::Untag(keys) => live.balancer.tags.retain(|key, _| !keys.contains(key)),
        Step::Delete => unreachable!(),
        Step::CreateGroup(name) => {
            live.groups.push(LiveGroup {
                named: GroupName { id: format!("rsp-{serial}"), name },
                members: vec![],
                has_strangers: false,
            });
        }
        Step::EditGroup { group, description, diff } => {
            let id = id_of(live, group);
            let members = &mut live.groups.iter_mut().find(|group| group.named.id == id).unwrap().members;
            members.retain(|member| {
                !diff.remove.iter().chain(&diff.update).any(|gone| gone.server == member.backend.server)
            });
            members.extend(
                diff.add
                    .into_iter()
                    .chain(diff.update)
                    .map(|backend| Member { backend, description: description.clone() }),
            );
        }
        Step::DeleteGroup(named) => {
            assert!(live.listeners.iter().all(|listener| listener.group != named.id));
            live.groups.retain(|group| group.named != named);
        }
        Step::CreateListener { socket, group, values } => {
            let redirect = values.get("ForwardPort").map(|port| port.parse().unwrap());
            assert!(live.listeners.iter().all(|listener| !listener.socket.clashes_with(socket)));
            assert!(redirect.is_none_or(|port| {
                live.listeners.iter().any(|other| other.socket.to_string() == format!("https:{port}"))
            }));
            let group = group.map(|group| id_of(live, group)).unwrap_or_default();
            live.listeners.push(Listener {
                socket,
                is_stopped: true,
                group,
                redirect,
                values,
                domains: vec![],
                rival: None,
            });
        }
        Step::UpdateListener { socket, group, new, .. } => {
            at(live, socket).group = id_of(live, group);
            at(live, socket).values.extend(new);
        }
        Step::StartListener { socket, .. } => at(live, socket).is_stopped = false,
        Step::DeleteListener(socket) => {
            assert!(live.listeners.iter().all(|listener| listener.redirect != Some(socket.port)));
            live.listeners.retain(|listener| listener.socket != socket);
        }
        Step::CreateDomain { port, name, certificate } => {
            let listener = live.listeners.iter_mut().find(|listener| listener.socket.port == port).unwrap();
            listener.domains.push(Domain { id: format!("de-{serial}"), name, certificate });
        }
        Step::UpdateDomain(new) => {
            let mut domains = live.listeners.iter_mut().flat_map(|listener| &mut listener.domains);
            domains.find(|old| old.id == new.id).unwrap().certificate = new.certificate;
        }
        Step::DeleteDomain(old) => {
            live.listeners.iter_mut().for_each(|listener| listener.domains.retain(|domain| *domain != old));
        }
    }
}

fn any_service(rng: &mut Rng) -> Service {
    let choices: [(&Annotation, &[&str]); 12] = [
        (&PROTOCOL_PORT, &["https:443,http:80", "http:80", "https:443,udp:53", "https:80,http:443"]),
        (&FORWARD_PORT, &["80:443", "443:80"]),
        (&DOMAIN_EXTENSIONS, &["a:one", "a:two,b:one"]),
        (&SCHEDULER, &["wrr", "rr"]),
        (&ACL_ID, &["x,y", "y,x", "z"]),
        (&PERSISTENCE_TIMEOUT, &["0", "60"]),
        (&NAME, &["shop", "store"]),
        (&ADDITIONAL_RESOURCE_TAGS, &["a=1,b", "b=2"]),
        (&INSTANCE_CHARGE_TYPE, &["PayBySpec", "PayByCLCU"]),
        (&SPEC, &["slb.s2.small"]),
        (&CHARGE_TYPE, &["paybybandwidth", "paybytraffic"]),
        (&BANDWIDTH, &["10", "20"]),
    ];
    let mut annotations: Value = choices
        .iter()
        .map(|(annotation, values)| (annotation.key(), values.get(rng.usize(..=values.len())).copied().unwrap_or("")))
        .collect();
    annotations[CERT_ID.key()] = json!(rng.choice(["one", "two"]));
    let mut numbers = vec![53_u16, 80, 443];
    numbers.retain(|_| rng.u8(..4) > 0);
    let port = |port: u16| json!({ "port": port, "protocol": "TCP", "nodePort": 30000 + port + rng.u16(..2) });
    let ports: Vec<_> = numbers.into_iter().map(port).collect();
    let metadata = json!({ "name": "web", "namespace": "ns", "uid": "1", "annotations": annotations });
    serde_json::from_value(json!({ "metadata": metadata, "spec": { "type": "LoadBalancer", "ports": ports } })).unwrap()
}

#[test]
fn an_applied_plan_leaves_nothing_to_do_and_spares_what_is_the_users() {
    let (mut rng, mut serial, mut applied) = (Rng::with_seed(6), 0.., 0);
    let stranger = Member {
        backend: Backend { server: Server::Instance("i-x".into()), port: 1, weight: 1 },
        description: "theirs".into(),
    };
    let theirs = json!({ "ListenerProtocol": "tcp", "ListenerPort": 22, "VServerGroupId": "rsp-theirs" });
    let named = GroupName { id: "rsp-theirs".into(), name: "theirs".into() };
    let mut live = Live {
        balancer: serde_json::from_value(json!({ "LoadBalancerId": "lb-1", "AddressType": "internet" })).unwrap(),
        groups: vec![LiveGroup { named, members: vec![stranger.clone()], has_strangers: true }],
        listeners: vec![serde_json::from_value(theirs).unwrap()],
        ..Live::default()
    };
    for _ in 0..1000 {
        let service = any_service(&mut rng);
        let request = Request::new(Kind::Clb, &service, "c", false);
        let groups = wanted::slots(&request).into_iter().map(|slot| {
            let backend =
                |node| Backend { server: Server::Instance(format!("i-{node}").into()), port: 1, weight: rng.u8(..3) };
            Group { name: slot.name, backends: (slot.port.node_port % 3..4).map(backend).collect(), ..Group::default() }
        });
        let groups: Vec<_> = groups.collect();
        let wanted = Wanted::read(&request, &groups).unwrap();
        // The only thing that can be wrong with these Services is a redirect without a target.
        let Ok(plan) = all(&wanted, &live) else { continue };
        plan.steps().zip(&mut serial).for_each(|(step, serial)| take(&mut live, step.clone(), serial));
        applied += 1;

        assert_eq!(all(&wanted, &live).unwrap().steps().next(), None);
        assert_eq!((live.groups.len(), live.listeners.len()), (groups.len() + 1, groups.len() + 1));
        assert_eq!((&live.groups[0].members[..], live.listeners[0].socket.port), (std::slice::from_ref(&stranger), 22));
    }
    assert!(applied > 800, "{applied}");
}

#[test]
fn fuzz_annotations_with_parts_are_planned_or_refused() {
    let service = any_service(&mut Rng::with_seed(1));
    crate::fuzz::texts(&["https:443,http:80", "80:443", "a:one,b:two", "a=1,b", "60"], |text| {
        for annotation in
            [&PROTOCOL_PORT, &FORWARD_PORT, &DOMAIN_EXTENSIONS, &ADDITIONAL_RESOURCE_TAGS, &ACL_ID, &BANDWIDTH]
        {
            let mut service = service.clone();
            service.annotations.insert(annotation.key(), text.into());
            let request = Request::new(Kind::Clb, &service, "c", false);
            let groups: Vec<_> =
                wanted::slots(&request).into_iter().map(|slot| Group { name: slot.name, ..Group::default() }).collect();
            drop(Wanted::read(&request, &groups).and_then(|wanted| all(&wanted, &Live::default())));
        }
    });
}
