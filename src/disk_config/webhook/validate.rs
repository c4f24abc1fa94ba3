//! Refuses a DiskConfig that could not work, and names the field.

use std::time::Duration;

use super::{
    Webhooks,
    review::{Admitted, Review, Verdict},
};
use crate::{
    disk_config::{
        api::DEFAULT_PATTERN,
        driver::{Driver, Supported},
        names,
        observed::{Class, Config},
    },
    runtime::quantity::Quantity,
};

const RESERVED: &str = "><|:&.+*!?^$()[]{}";
const SHORTEST_COOL_DOWN: Duration = Duration::from_secs(10);

pub async fn decide(Webhooks { cluster, rules, arrivals }: &Webhooks, review: &Review) -> Verdict {
    if review.operation == "DELETE" {
        return Ok(Admitted::default());
    }
    let mut new: Config = review.object()?;
    new.namespace.clone_from(&review.namespace);
    // Taking off a finalizer is an update, and must work although the class has gone.
    if !new.is_deleting {
        check_spec(&new, review.old_object()?.as_ref())?;
        let name = &new.class;
        let class = cluster.read_class(name).await;
        let class =
            class.map_err(|error| format!("spec.storageClassName: cannot read StorageClass {name}: {error}"))?;
        let class = class.ok_or_else(|| format!("spec.storageClassName: there is no StorageClass {name}"))?;
        check_class(&class, &rules.supported).map_err(|fault| format!("spec.storageClassName: {name} {fault}"))?;
    }
    if review.operation == "CREATE" && review.dry_run != Some(true) {
        arrivals.expect(new);
    }
    Ok(Admitted::default())
}

fn check_spec(new: &Config, old: Option<&Config>) -> Result<(), String> {
    let (settings, _) = new.for_new_pods()?;
    let old_capacity = old.and_then(|old| Some(old.settings.as_ref().ok()?.capacity));
    let faults = [
        (new.class.is_empty(), "spec.storageClassName: it is required"),
        (old.is_some_and(|old| old.class != new.class), "spec.storageClassName: it is immutable"),
        (old.is_some_and(|old| old.pattern != new.pattern), "spec.mountPointPattern: it is immutable"),
        (new.pattern.matches("%d").count() > 1, "spec.mountPointPattern: it may hold only one %d"),
        (
            new.pattern != DEFAULT_PATTERN && new.pattern.contains(|character| RESERVED.contains(character)),
            &format!("spec.mountPointPattern: it may hold none of the reserved characters {RESERVED}"),
        ),
        (settings.capacity == Quantity::default(), "spec.capacity: it must be above zero"),
        (
            settings.size_limit.is_some_and(|limit| settings.capacity > limit),
            "spec.capacity: it must not be above spec.policy.maximumCapacityOfDisk",
        ),
        (old_capacity.is_some_and(|old| settings.capacity < old), "spec.capacity: it cannot be lowered"),
        (settings.cool_down < SHORTEST_COOL_DOWN, "spec.policy.coolDown: it must be 10s or more"),
        (
            old.is_none() && names::class_finalizer(&new.name, &new.namespace).is_none(),
            "metadata.name: with a dash and the namespace it must fit 63 characters, to make a finalizer",
        ),
    ];
    faults.iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, fault)| Err((*fault).to_owned()))
}

pub fn check_class(class: &Class, supported: &Supported) -> Result<(), String> {
    let provisioner = &class.provisioner;
    if !supported.lists(provisioner) {
        Err(format!("has the provisioner {provisioner}, which is not in SUPPORTED_CSI_DRIVERS"))
    } else if !class.allow_volume_expansion {
        Err("needs allowVolumeExpansion: true".into())
    } else if Driver::of(provisioner).needs_immediate_binding && class.waits_for_a_pod() {
        Err(format!("needs volumeBindingMode: Immediate for {provisioner}"))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{disk_config::observed::samples::config, runtime::patch};

    fn check(changes: &Value, old: Option<&Value>) -> Result<(), String> {
        let with = |changes| {
            let mut spec = json!({ "storageClassName": "fast" });
            patch::apply(&mut spec, changes);
            config(&spec)
        };
        check_spec(&with(changes), old.map(with).as_deref())
    }

    #[test]
    fn quantities_compare_by_value() {
        let sized = |capacity: Value, limit: Value| {
            check(&json!({ "capacity": capacity, "policy": { "maximumCapacityOfDisk": limit } }), None).is_ok()
        };
        assert!(sized(json!("10240Mi"), json!("10Gi")) && sized(json!("2G"), json!("2Gi")));
        assert!(sized(json!(1 << 30), json!("1Gi")) && sized(json!("5000Gi"), json!(0)));
        assert!(!sized(json!("2Gi"), json!("2G")));
        assert_eq!(check(&json!({ "capacity": "1024Mi" }), Some(&json!({ "capacity": "1Gi" }))), Ok(()));
    }

    #[test]
    fn a_fault_names_its_field() {
        let policy = |field: &str, value: &str| json!({ "policy": { field: value } });
        let expression = |expression: Value| json!({ "nodeSelector": { "matchExpressions": [expression] } });
        for (spec, field) in [
            (json!({ "storageClassName": "" }), "spec.storageClassName"),
            (json!({ "capacity": "0" }), "spec.capacity"),
            (json!({ "capacity": "-1Gi" }), "spec.capacity"),
            (json!({ "capacity": "1e1.5" }), "spec.capacity"),
            (json!({ "capacity": "1001Gi" }), "spec.capacity"),
            (json!({ "mountPointPattern": "/a-%d/%d" }), "spec.mountPointPattern"),
            (json!({ "mountPointPattern": "/data/<name>" }), "spec.mountPointPattern"),
            (policy("coolDown", "9999ms"), "spec.policy.coolDown"),
            (policy("coolDown", "1d"), "spec.policy.coolDown"),
            (policy("extendCapacity", "-1Gi"), "spec.policy.extendCapacity"),
            (expression(json!({ "key": "a", "operator": "In" })), "spec.nodeSelector.matchExpressions[0]"),
            (expression(json!({ "key": "a", "operator": "Like" })), "spec.nodeSelector.matchExpressions[0]"),
        ] {
            assert!(check(&spec, None).unwrap_err().starts_with(&format!("{field}: ")), "{spec}");
        }
        for character in RESERVED.chars() {
            assert!(check(&json!({ "mountPointPattern": format!("/a{character}b") }), None).is_err(), "{character}");
        }
    }
}
