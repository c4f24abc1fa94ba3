use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::ocm::{
    api::klusterlet::Klusterlet,
    klusterlet::{
        layout::Layout,
        wanted::{self, access, deployment, network, settings::Settings},
    },
};

fn objects(spec: &Value) -> Vec<Wanted> {
    let klusterlet: Klusterlet = serde_json::from_value(json!({ "metadata": { "name": "k" }, "spec": spec })).unwrap();
    let layout = Layout::of(&klusterlet);
    let settings = Settings::read(&klusterlet, &layout, None).unwrap();
    let run =
        |part: &_| deployment::of(&settings, &deployment::Run { part: *part, replicas: 1, cluster_name: "c".into() });
    let deployments = layout.parts.iter().map(run).collect();
    let policies = network::policies(&layout.agent_namespace);
    [access::on_managed_cluster(&layout, None), access::on_own_cluster(&layout), policies, deployments].concat()
}

fn specs() -> impl Strategy<Value = Value> {
    let optional = [
        json!({ "deployOption": { "mode": "Singleton" } }),
        json!({ "nodePlacement": { "nodeSelector": { "infra": "" } } }),
        json!({ "nodePlacement": { "tolerations": [{ "operator": "Exists" }] } }),
        json!({ "priorityClassName": "agents" }),
        json!({ "hubApiServerHostAlias": { "ip": "192.0.2.1", "hostname": "hub" } }),
        json!({ "resourceRequirement": { "type": "BestEffort" } }),
        json!({ "workConfiguration": { "statusSyncInterval": "5s" } }),
    ];
    prop::sample::subsequence(optional.to_vec(), 0..=optional.len()).prop_map(|chosen| {
        let mut spec = json!({ "imagePullSpec": "a", "registrationImagePullSpec": "r", "workImagePullSpec": "w" });
        chosen.iter().for_each(|part| patch::apply(&mut spec, part));
        spec
    })
}

/// As a process that has just started knows it.
const AT_GENERATION_ONE: LastWrite = LastWrite { generation: Some(1), spec: None };

fn stored(mut object: Value) -> Value {
    object["metadata"]["generation"] = json!(1);
    object
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn an_applied_plan_reaches_what_is_wanted_and_leaves_nothing_to_do(before in specs(), after in specs()) {
        let before = objects(&before);
        for wanted in objects(&after) {
            let old = before.iter().find(|old| old.id == wanted.id).map(|old| stored(old.manifest.clone()));
            let live = match change(&wanted, old.as_ref(), AT_GENERATION_ONE).unwrap() {
                Some(Change::Create(object) | Change::Update(object) | Change::Recreate(object)) => stored(object),
                None => old.unwrap(),
            };
            prop_assert_eq!(&live, &stored(wanted.manifest.clone()));
            prop_assert!(change(&wanted, Some(&live), AT_GENERATION_ONE).unwrap().is_none(), "{}", wanted.id);
        }
    }
}

#[test]
fn a_definition_is_written_only_if_no_later_release_owns_it_and_it_means_something_else() {
    let wanted = wanted::definitions(false).remove(0);
    let outcome = |version: Option<&str>, edit: Value| {
        let mut live = wanted.manifest.clone();
        patch::apply(&mut live, &json!({ "metadata": { "annotations": { VERSION_ANNOTATION: version } } }));
        live["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = json!("theirs");
        patch::apply(&mut live["spec"], &edit);
        match change(&wanted, Some(&live), LastWrite::default()).unwrap() {
            None => "left alone",
            Some(Change::Update(new)) if new["spec"] == live["spec"] => "annotated",
            Some(_) => "rewritten",
        }
    };
    let (same, other) = (json!({ "conversion": { "strategy": "None" } }), json!({ "names": { "shortNames": ["x"] } }));
    for (version, edit, expected) in [
        (None, &same, "annotated"),
        (Some("0.16.1"), &same, "annotated"),
        (Some("1.2.9"), &other, "rewritten"),
        (Some("v1.3.0-12-gabc"), &same, "left alone"),
        (Some("1.3"), &other, "rewritten"),
        (Some("1.3.1"), &other, "left alone"),
        (Some("1.10.0"), &other, "left alone"),
    ] {
        assert_eq!(outcome(version, edit.clone()), expected, "{version:?}");
    }
}
