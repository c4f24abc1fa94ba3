use std::sync::LazyLock;

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::runtime::{object::Meta, patch};

static ID: LazyLock<ObjectId> = LazyLock::new(ObjectId::default);
static RECORD: LazyLock<Meta> = LazyLock::new(|| Meta { uid: "record".into(), ..Meta::default() });

fn wanted(spec: &Value, is_owned: bool) -> Wanted<'static> {
    let body = json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "a" }, "spec": spec });
    Wanted::new(&ID, body, None, Owner(&RECORD), is_owned)
}

fn present(object: &Value) -> Sight {
    Sight::Present(Live::parse(object.to_string().as_bytes()).unwrap())
}

/// Carries a change out on a server that adds one default and prunes one field.
fn carry_out(wanted: &Wanted<'_>, change: Change, live: &mut Value) {
    match change {
        Change::Create(object) | Change::Replace(object) | Change::ServerSideApply(object) => *live = object,
        Change::SetOwner => wanted.owner.set(live, wanted.is_owned),
    }
    patch::apply(live, &json!({ "spec": { "defaulted": true, "pruned": null } }));
}

fn delivered(wanted: &Wanted<'_>) -> (Delivered, Value) {
    let Plan::Deliver(change) = plan(wanted, None, &Sight::Absent { was_finished: false }).unwrap() else { panic!() };
    let mut live = Value::Null;
    carry_out(wanted, change, &mut live);
    (Delivered::of(wanted, &present(&live)).unwrap(), live)
}

fn scale(live: &mut Value, replicas: u32) {
    let entry = json!({ "manager": "hpa", "subresource": "scale", "fieldsV1": { "f:spec": { "f:replicas": {} } } });
    patch::apply(live, &json!({ "metadata": { "managedFields": [entry] }, "spec": { "replicas": replicas } }));
}

#[test]
fn a_takeover_writes_only_where_the_object_really_differs() {
    let wanted = wanted(&json!({ "image": "a", "paused": false }), true);
    let (_, mut live) = delivered(&wanted);
    patch::apply(&mut live, &json!({ "spec": { "paused": null } }));
    let presumed = Delivered::presumed(&wanted);
    assert!(matches!(plan(&wanted, Some(&presumed), &present(&live)).unwrap(), Plan::Nothing(_)));
    live["spec"]["image"] = json!("b");
    let Plan::Repair(repair) = plan(&wanted, Some(&presumed), &present(&live)).unwrap() else { panic!() };
    assert_eq!(repair.fields, ["spec.image"]);
}

#[test]
fn removing_a_false_that_the_server_kept_is_drift() {
    let wanted = wanted(&json!({ "automountServiceAccountToken": false }), true);
    let (delivered, mut live) = delivered(&wanted);
    patch::apply(&mut live, &json!({ "spec": { "automountServiceAccountToken": null } }));
    assert!(matches!(plan(&wanted, Some(&delivered), &present(&live)).unwrap(), Plan::Repair(_)));
}

#[test]
fn an_autoscalers_count_is_tolerated_and_survives_other_repairs() {
    let wanted = wanted(&json!({ "image": "a", "replicas": 1, "pruned": 1 }), true);
    let (delivered, mut live) = delivered(&wanted);
    let rest = |live: &Value| match plan(&wanted, Some(&delivered), &present(live)).unwrap() {
        Plan::Repair(repair) => repair.tolerated.unwrap().rest,
        other => panic!("{other:?}"),
    };
    scale(&mut live, 7);
    assert_eq!(rest(&live), None);
    live["spec"]["image"] = json!("b");
    let Some(Change::Replace(object)) = rest(&live) else { panic!() };
    assert_eq!((&object["spec"]["image"], &object["spec"]["replicas"]), (&json!("a"), &json!(7)));
}

#[test]
fn an_added_field_is_tolerated_and_then_removed() {
    let wanted = wanted(&json!({ "image": "a" }), true);
    let (delivered, mut live) = delivered(&wanted);
    let entry = json!({ "manager": "editor", "fieldsV1": { "f:spec": { "f:paused": {} } } });
    patch::apply(&mut live, &json!({ "metadata": { "managedFields": [entry] }, "spec": { "paused": true } }));
    let Plan::Repair(repair) = plan(&wanted, Some(&delivered), &present(&live)).unwrap() else { panic!() };
    assert_eq!(repair.tolerated, Some(Tolerated { rest: None }));
    assert!(matches!(repair.change, Change::Replace(object) if object["spec"] == wanted.body()["spec"]));
}

#[test]
fn a_new_delete_option_changes_only_the_owner() {
    let (delivered, live) = delivered(&wanted(&json!({}), true));
    let orphaned = wanted(&json!({}), false);
    assert_eq!(plan(&orphaned, Some(&delivered), &present(&live)).unwrap(), Plan::Deliver(Change::SetOwner));
}

fn spec() -> impl Strategy<Value = Value> {
    let value =
        prop_oneof![Just(json!(0)), Just(json!("a")), Just(json!([1])), Just(json!({ "x": 1 })), Just(json!({}))];
    prop::collection::btree_map("a|b|replicas|pruned", value, 0..4).prop_map(|fields| json!(fields))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_applied_plan_leaves_nothing_to_do(first in spec(), second in spec(), edit in spec(), is_owned: bool, is_same: bool) {
        let (mut memory, mut live) = delivered(&wanted(&first, true));
        patch::apply(&mut live, &json!({ "spec": edit }));
        let wanted = wanted(if is_same { &first } else { &second }, is_owned);
        match plan(&wanted, Some(&memory), &present(&live)).unwrap() {
            Plan::Nothing(settled) => memory = settled,
            Plan::Deliver(change) | Plan::Repair(Repair { change, .. }) => {
                carry_out(&wanted, change, &mut live);
                memory = Delivered::of(&wanted, &present(&live)).unwrap();
            }
        }
        prop_assert_eq!(plan(&wanted, Some(&memory), &present(&live)).unwrap(), Plan::Nothing(memory));
        prop_assert_eq!(wanted.owner.owns(&live), is_owned);
        let differences = update::missing_from(&live, wanted.body());
        prop_assert!(differences.iter().all(|found| found.path.starts_with("spec.pruned")), "{differences:?}");
    }
}
