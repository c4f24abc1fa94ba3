use std::collections::BTreeMap;

use proptest::{
    prelude::*,
    sample::{select, subsequence},
    test_runner::RngSeed,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::cloud::gce::{
    api::{Project, Subnetwork},
    balancer::{
        fleet::tests::instance,
        names::tests::project,
        wanted::{SUBNET, TIER, tests::service},
    },
};

/// Keeps resources as they are written. Like Compute, it gives out new addresses and refuses to break references.
#[derive(Clone, Default)]
struct Cloud {
    resources: BTreeMap<Link, Value>,
    addresses_given: usize,
    log: Vec<String>,
}

impl Cloud {
    fn get<T: DeserializeOwned>(&self, link: &Link) -> Option<T> {
        self.resources.get(link).map(|resource| T::deserialize(resource).unwrap())
    }

    fn observe(&self, names: &Names<'_>) -> Observed {
        Observed {
            rule: self.get(&names.rule()),
            held: self.get(&names.address()),
            reserved: self.get(&names.address().siblings().named("users")).into_iter().collect(),
            pool: self.get(&names.pool()),
            backend_service: self.get(&names.own_backend_service()),
            check: self.get(&names.check(Owner::Service)),
            traffic_firewall: self.get(&names.traffic_firewall()),
            probe_firewall: self.get(&names.probe_firewall(Owner::Service)),
            deny_firewall: self.get(&names.deny_firewall()),
            legacy_firewall: self.get(&names.legacy_firewall()),
        }
    }

    fn take(&mut self, Step { link, write, change }: &Step) {
        self.log.push(format!("{:?} {}", change.action, change.kind));
        match write {
            Write::Insert(body) => {
                let mut body = body.clone();
                if link.kind() == "addresses" && body.get("address").is_none() {
                    self.addresses_given += 1;
                    body["address"] = format!("192.0.2.{}", self.addresses_given).into();
                }
                let is_reserved = |ip| self.resources.values().any(|resource| resource.get("address") == Some(ip));
                assert!(body.get("IPAddress").is_none_or(is_reserved), "{change}: the address was lost");
                assert!(self.resources.insert(link.clone(), body).is_none(), "{change}: it exists");
            }
            Write::Patch(body) | Write::Update(body) => json_patch::merge(self.resources.get_mut(link).unwrap(), body),
            Write::Delete | Write::Release => {
                self.resources.remove(link).unwrap();
                let ending = format!("{link}\"");
                assert!(!self.resources.values().any(|other| other.to_string().contains(&ending)), "{change}: in use");
            }
            Write::Add(instances) | Write::Remove(instances) => {
                let held = &mut self.resources.get_mut(link).unwrap()["instances"];
                let before: BTreeSet<Link> = serde_json::from_value(held.take()).unwrap();
                *held = json!(&before ^ &instances.iter().cloned().collect());
            }
        }
    }
}

#[derive(Clone, Debug)]
struct Case {
    scheme: Scheme,
    annotations: Value,
    spec: Value,
    nodes: Vec<usize>,
    deny: Deny,
    manner: Manner,
    published: Option<String>,
}

impl Case {
    fn new(scheme: Scheme) -> Self {
        let (annotations, spec) = (json!({}), json!({}));
        Self {
            scheme,
            annotations,
            spec,
            nodes: vec![0],
            deny: Deny::Ignore,
            manner: Manner::Thorough,
            published: None,
        }
    }

    fn names<'a>(&self, project: &'a Project) -> Names<'a> {
        Names::new(project, "id", self.scheme, &service(&self.annotations, &self.spec))
    }

    fn plan(&self, cloud: &Cloud) -> Result<Plan> {
        let project = project();
        let subnetwork = Subnetwork::Known(project.subnetworks().named("main"));
        let subnetwork = Some(&subnetwork).filter(|_| self.scheme == Scheme::Internal);
        let wanted = Wanted::of(&service(&self.annotations, &self.spec), &project, subnetwork)?;
        let wanted = Wanted { published_ip: self.published.clone(), ..wanted };
        let members = self.nodes.iter().map(|node| instance(["r-a", "r-b"][node % 2], *node)).collect();
        let (fleet, names) = (Fleet::new(members, Ok(["node".to_owned()].into())), self.names(&project));
        let groups = Rc::new(fleet.zones(None).keys().map(|zone| names.group(zone)).collect());
        let goal = Goal { names: &names, wanted: &wanted, fleet: &fleet, deny: self.deny, manner: self.manner };
        upkeep(goal, &groups, &cloud.observe(&names))
    }

    /// Makes at most `writes` writes, and returns the address.
    fn run(&self, cloud: &mut Cloud, writes: usize) -> Option<String> {
        cloud.log.clear();
        (0..2).find_map(|_| {
            let plan = self.plan(cloud).unwrap();
            let left = writes - cloud.log.len();
            plan.stages.iter().flatten().take(left).for_each(|step| cloud.take(step));
            plan.ip
        })
    }

    fn built(&self) -> (Cloud, Self) {
        let mut cloud = Cloud::default();
        let published = self.run(&mut cloud, usize::MAX);
        (cloud, Self { published, ..self.clone() })
    }
}

fn cases(scheme: Scheme) -> impl Strategy<Value = Case> {
    let ports = (select(&["TCP", "UDP"][..]), subsequence(vec![53, 80, 81, 82, 443, 8080, 65535], 1..8));
    let spec = (ports, any::<bool>(), select(&["None", "ClientIP"][..]), select(&["0.0.0.0/0", "10.0.0.1/32"][..]));
    let annotations = (select(&["true", "false"][..]), select(&["true", "false"][..]));
    let rest = (subsequence(vec![0, 1, 2, 3], 1..5), select(&[Deny::Keep, Deny::Remove][..]));
    (spec, annotations, rest).prop_map(move |(spec, (is_global, is_shared), (nodes, deny))| {
        let ((protocol, ports), is_local, affinity, source) = spec;
        let spec = json!({
            "ports": ports.iter().map(|port| json!({ "protocol": protocol, "port": port })).collect::<Value>(),
            "externalTrafficPolicy": if is_local { "Local" } else { "Cluster" },
            "healthCheckNodePort": 30_000 + ports.len(),
            "sessionAffinity": affinity,
            "loadBalancerSourceRanges": [source],
        });
        let annotations = json!({
            "networking.gke.io/internal-load-balancer-allow-global-access": is_global,
            "cloud.google.com/load-balancer-backend-share": is_shared,
        });
        Case { annotations, spec, nodes, deny, ..Case::new(scheme) }
    })
}

fn edits() -> impl Strategy<Value = (Case, Case)> {
    select(&Scheme::ALL[..]).prop_flat_map(|scheme| (cases(scheme), cases(scheme)))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_edit_keeps_the_address_and_leaves_nothing_to_do_wherever_it_is_cut_short((old, new) in edits(), writes in 0..14_usize) {
        let (mut cloud, old) = old.built();
        let new = Case { published: old.published.clone(), ..new };
        new.run(&mut cloud, writes);
        prop_assert_eq!(new.run(&mut cloud, usize::MAX), old.published);
        prop_assert!(new.plan(&cloud).unwrap().is_settled());
        prop_assert!(cloud.resources.keys().eq(new.built().0.resources.keys()));
    }

    #[test]
    fn a_removal_leaves_nothing_of_an_edit_that_was_cut_short((old, new) in edits(), writes in 0..14_usize) {
        let ((mut cloud, _), project) = (old.built(), project());
        new.run(&mut cloud, writes);
        let names = new.names(&project);
        removal(&names, &cloud.observe(&names), None).iter().flatten().for_each(|step| cloud.take(step));
        prop_assert!(cloud.resources.is_empty());
    }

    #[test]
    fn a_gentle_plan_deletes_nothing_however_far_the_cloud_has_drifted((drifted, wanted) in edits()) {
        let (mut cloud, drifted) = drifted.built();
        let wanted = Case { manner: Manner::Gentle, published: drifted.published, ..wanted };
        wanted.run(&mut cloud, usize::MAX);
        prop_assert!(!cloud.log.iter().any(|line| line.starts_with("Delete")), "{:?}", cloud.log);
        prop_assert!(wanted.plan(&cloud).unwrap().stages.is_empty());
    }
}

#[test]
fn the_rule_is_made_last_and_the_deny_rule_after_that() {
    let (cloud, _) = Case { deny: Deny::Keep, ..Case::new(Scheme::External) }.built();
    let expected = ["address", "firewall", "target pool", "forwarding rule"].map(|kind| format!("Create {kind}"));
    assert_eq!(cloud.log, [&expected[..], &["Delete address".into(), "Create firewall".into()]].concat());
}

#[test]
fn a_new_tier_or_subnetwork_is_a_new_address_which_is_reserved_first() {
    for (scheme, annotations) in
        [(Scheme::External, json!({ TIER: "Standard" })), (Scheme::Internal, json!({ SUBNET: "b" }))]
    {
        let (mut cloud, old) = Case::new(scheme).built();
        let new = Case { annotations, ..old.clone() };
        assert_ne!(new.run(&mut cloud, usize::MAX), old.published);
        assert_eq!(cloud.log[0], "Create address");
        // Without its annotation a tier stays, and a subnetwork does not.
        assert_eq!(old.plan(&cloud).unwrap().is_settled(), scheme == Scheme::External);
    }
}

#[test]
fn a_requested_address_must_be_reserved_in_the_right_tier_and_free() {
    let case = Case { spec: json!({ "loadBalancerIP": "198.51.100.1" }), ..Case::new(Scheme::External) };
    for (fields, words) in [
        (json!({ "address": "198.51.100.2" }), "neither"),
        (json!({ "address": "198.51.100.1", "networkTier": "STANDARD" }), TIER),
        (json!({ "address": "198.51.100.1", "users": ["projects/p/zones/z/instances/vm"] }), "instances/vm"),
    ] {
        let (mut cloud, _) = Case::new(Scheme::External).built();
        cloud.resources.insert(project().regional("addresses").named("users"), fields);
        let error = case.plan(&cloud).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn an_address_that_the_user_has_promoted_survives_a_crash_without_a_rule() {
    let (mut cloud, old) = Case::new(Scheme::External).built();
    cloud.resources.insert(project().regional("addresses").named("users"), json!({ "address": old.published }));
    let new = Case { spec: json!({ "ports": [{ "protocol": "TCP", "port": 81 }] }), ..old };
    new.run(&mut cloud, 2);
    assert_eq!(cloud.log, ["Update firewall", "Delete forwarding rule"]);
    assert_eq!(new.run(&mut cloud, usize::MAX), new.published);
    assert_eq!(cloud.log, ["Create forwarding rule"]);
}

#[test]
fn a_requested_address_under_the_rules_name_is_the_users() {
    let ((mut cloud, old), project) = (Case::new(Scheme::External).built(), project());
    cloud.resources.insert(old.names(&project).address(), json!({ "address": old.published }));
    assert!(!old.plan(&cloud).unwrap().is_settled());
    let names = old.names(&project);
    let removal = removal(&names, &cloud.observe(&names), old.published.as_deref());
    assert!(removal.iter().flatten().all(|step| step.link != names.address()));
    assert!(Case { spec: json!({ "loadBalancerIP": old.published }), ..old }.plan(&cloud).unwrap().is_settled());
}

#[test]
fn what_old_releases_wrote_is_left_alone() {
    let spec = json!({ "ports": [{ "protocol": "TCP", "port": 80 }, { "protocol": "TCP", "port": 81 }] });
    let (mut cloud, case) = Case { spec, ..Case::new(Scheme::External) }.built();
    let project = project();
    let mut edit = |link, changes| json_patch::merge(cloud.resources.get_mut(&link).unwrap(), &changes);
    edit(case.names(&project).pool(), json!({ "sessionAffinity": null, "healthChecks": null }));
    let singly = json!([{ "IPProtocol": "tcp", "ports": ["81", "80"] }]);
    edit(case.names(&project).traffic_firewall(), json!({ "allowed": singly, "targetTags": ["other"] }));
    assert!(case.plan(&cloud).unwrap().is_settled());
}

#[test]
fn ports_are_joined_into_runs() {
    assert_eq!(firewall::runs([80, 81, 443, 65534, 65535].into_iter()), ["80-81", "443", "65534-65535"]);
}

#[test]
fn members_move_in_calls_that_compute_accepts() {
    let sizes = |stages: &Stages| {
        let size = |step: &Step| match &step.write {
            Write::Insert(body) => Some(format!("={}", body.get("instances")?.as_array()?.len())),
            Write::Add(instances) => Some(format!("+{}", instances.len())),
            Write::Remove(instances) => Some(format!("-{}", instances.len())),
            _ => None,
        };
        stages.iter().flatten().filter_map(size).collect::<Vec<_>>().join(" ")
    };
    let (cloud, project) = (Case::new(Scheme::External).built().0, project());
    let case = Case { nodes: (0..2300).collect(), ..Case::new(Scheme::External) };
    let mut bare = cloud.clone();
    bare.resources.remove(&case.names(&project).pool());
    assert_eq!(sizes(&case.plan(&bare).unwrap().stages), "=200 +1000 +1000 +100");
    assert_eq!(sizes(&Case { nodes: vec![1], ..case }.plan(&cloud).unwrap().stages), "+1 -1");

    let full = |first: usize| (first..first + 1000).map(|node| instance("r-a", node)).collect();
    assert_eq!(sizes(&members::of_group(&instance("r-a", 0), Some(&full(0)), &full(1))), "-1 +1");
}
