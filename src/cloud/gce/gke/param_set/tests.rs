use std::{collections::HashMap, sync::Arc};

use serde_json::{Value, json};

use super::{
    check::{Found, Subnet},
    plan::{self, Scene},
};
use crate::cloud::gce::gke::{
    objects::{Network, ParamSet, Params, SETS},
    write::Write,
};

struct World {
    set: ParamSet,
    networks: Vec<Arc<Network>>,
    inherited: HashMap<String, i64>,
}

fn found() -> Found {
    let range = |name, range| json!({ "rangeName": name, "ipCidrRange": range });
    let ranges = [range("pods", "10.4.0.0/14"), range("more", "10.8.0.0/16")];
    let subnet = json!({ "ipCidrRange": "10.0.0.0/24", "secondaryIpRanges": ranges });
    Found::Both(serde_json::from_value::<Subnet>(subnet).unwrap())
}

impl World {
    fn new(name: &str, spec: &Value, types: &[&str]) -> Self {
        let set = json!({ "metadata": { "name": name, "uid": "set", "generation": 1 }, "spec": spec });
        let network = |kind: &&str| {
            let spec = json!({ "type": kind, "parametersRef": { "kind": "gkenetworkparamset", "name": name } });
            serde_json::from_value(json!({ "metadata": { "name": kind }, "spec": spec })).unwrap()
        };
        let inherited = [("set".to_owned(), 1)].into();
        Self { set: serde_json::from_value(set).unwrap(), networks: types.iter().map(network).collect(), inherited }
    }

    fn plan(&self, pools: &[&str]) -> Vec<Write> {
        let scene = Scene { cluster_vpc: "own", sets: &[], networks: &self.networks, inherited: &self.inherited };
        if !plan::describes_the_cluster(&self.set) {
            return scene.users(&self.set, (!self.set.spec.is_attachment()).then(found).as_ref());
        }
        let place = Params { vpc: "own".into(), vpc_subnet: "s".into(), ..Params::default() };
        let pools = pools.iter().map(ToString::to_string).collect();
        let params = plan::default_params(place, &found(), "10.4.0.0/14".parse().unwrap(), &pools).unwrap();
        scene.clusters(&self.set, params, &found())
    }

    fn apply(&mut self, writes: &[Write]) {
        for write in writes {
            match self.networks.iter_mut().find(|network| write.kind != SETS && network.name() == write.name) {
                Some(network) => *network = Arc::new(network.patched(&write.patch)),
                None => self.set = self.set.patched(&write.patch),
            }
        }
    }
}

#[test]
fn after_any_part_of_a_plan_the_rest_is_all_that_is_left() {
    let fields = [
        ("vpc", json!("v")),
        ("vpcSubnet", json!("s")),
        ("deviceMode", json!("RDMA")),
        ("networkAttachment", json!("projects/p/regions/r/networkAttachments/a")),
        ("podIPv4Ranges", json!({ "rangeNames": ["more"] })),
    ];
    for (name, choice) in ["blue", "default"].into_iter().flat_map(|name| (0..32).map(move |choice| (name, choice))) {
        let chosen = fields.iter().enumerate().filter(|(bit, _)| choice & (1 << bit) != 0);
        let spec = Value::Object(chosen.map(|(_, (key, value))| ((*key).to_owned(), value.clone())).collect());
        let world = || World::new(name, &spec, &["Device", "L2", "L3"]);
        let whole = world().plan(&["more"]);
        assert!(!whole.is_empty());
        for done in 1..=whole.len() {
            let mut world = world();
            world.apply(&whole[..done]);
            assert_eq!(world.plan(&["more"]).len(), whole.len() - done, "{name} {spec} after {done} writes");
        }
    }
}

#[test]
fn the_default_network_is_told_before_its_ranges_change_and_not_of_their_order() {
    let mut world = World::new("default", &json!({}), &["L3"]);
    world.apply(&world.plan(&[]));
    let writes = world.plan(&["more", "elsewhere"]);
    let reasons: Vec<_> =
        writes.iter().map(|write| write.patch["status"]["conditions"][0]["reason"].as_str()).collect();
    assert_eq!(reasons, [Some("GNPParamsNotReady"), None, Some("GNPReady"), Some("GNPParamsReady")]);
    world.apply(&writes);
    assert_eq!(world.set.status.pod_cidrs.blocks, ["10.4.0.0/14", "10.8.0.0/16"]);
    world.set =
        world.set.patched(&json!({ "spec": { "podIPv4Ranges": { "rangeNames": ["more", "pods", "elsewhere"] } } }));
    assert_eq!(world.plan(&["more", "elsewhere"]), []);
}

#[test]
fn another_programs_words_for_a_fault_stay_until_the_set_is_edited() {
    let mut world = World::new("blue", &json!({ "vpc": "v" }), &[]);
    world.apply(&world.plan(&[]));
    let mut conditions = world.set.status.conditions.clone();
    conditions[0].message = "theirs".into();
    world.set = world.set.patched(&json!({ "status": { "conditions": conditions } }));
    assert_eq!(world.plan(&[]), []);
    world.set = world.set.patched(&json!({ "metadata": { "generation": 2 } }));
    world.apply(&world.plan(&[]));
    assert!(world.set.status.conditions[0].message.starts_with("spec.vpcSubnet must be set"));
}
