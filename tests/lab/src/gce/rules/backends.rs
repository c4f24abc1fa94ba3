//! Target pools, backend services, instance groups and health checks.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::fill;
use crate::cloud::Refusal;
use crate::gce::errors::{Outcome, invalid, not_found, require};
use crate::gce::link::{Path, last_part, path_of, region_of};
use crate::gce::store::Store;
use crate::object::{items, text};

pub fn target_pool(store: &Store, path: &Path, pool: &mut Value) -> Outcome<()> {
    fill(pool, &json!({"sessionAffinity": "NONE"}));
    let checks = items(pool.get("healthChecks").unwrap_or(&Value::Null));
    require(checks.len() <= 1, pool, "healthChecks", "A target pool takes at most one health check.")?;
    checks.iter().try_for_each(|check| store.usable(check).map(drop))?;
    admit(store, path, items(pool.get("instances").unwrap_or(&Value::Null)).iter().map(path_of))
}

pub fn backend_service(store: &Store, path: &Path, service: &mut Value) -> Outcome<()> {
    let draining = json!({"drainingTimeoutSec": 0});
    let defaults = json!({
        "sessionAffinity": "NONE", "timeoutSec": 30, "connectionDraining": draining,
        "loadBalancingScheme": "EXTERNAL", "protocol": "TCP",
    });
    fill(service, &defaults);
    for backend in service.get_mut("backends").and_then(Value::as_array_mut).into_iter().flatten() {
        fill(backend, &json!({"balancingMode": "CONNECTION"}));
    }

    let (service, key) = (&*service, path.to_string());
    require(items(&service["healthChecks"]).len() == 1, service, "healthChecks", "It takes exactly one health check.")?;
    store.usable(&service["healthChecks"][0])?;
    let mut groups = BTreeSet::new();
    for backend in items(&service["backends"]) {
        let (group, members) = (path_of(&backend["group"]), &store.usable(&backend["group"])?.members);
        require(backend["balancingMode"] == "CONNECTION", backend, "balancingMode", "It must be CONNECTION.")?;
        require(groups.insert(group), backend, "group", "It is listed twice.")?;
        require(is_in_region(group, path), backend, "group", "It must be in the backend service's region.")?;
        balanced_once(store, group, members.iter().map(|member| &**member))?;
    }
    let mut rules = store.beside(path, "forwardingRules").filter(|(_, rule)| path_of(&rule["backendService"]) == key);
    let agrees = rules.all(|(_, rule)| carries(service, rule));
    require(agrees, service, "protocol", "It must match the protocol of the forwarding rules that use it.")
}

pub fn carries(service: &Value, rule: &Value) -> bool {
    service["protocol"] == rule["IPProtocol"] || service["protocol"] == "UNSPECIFIED"
}

pub fn health_check(path: &Path, check: &mut Value) -> Outcome<()> {
    fill(check, &json!({"checkIntervalSec": 5, "timeoutSec": 5, "healthyThreshold": 2, "unhealthyThreshold": 2}));
    let in_time = check["timeoutSec"].as_i64() <= check["checkIntervalSec"].as_i64();
    require(in_time, check, "timeoutSec", "It may not exceed checkIntervalSec.")?;
    let probe = if path.kind == "httpHealthChecks" {
        check
    } else {
        let field = format!("{}HealthCheck", text(&check["type"]).to_lowercase());
        require(check.get(&field).is_some(), check, "type", "Its settings are missing.")?;
        if field != "httpHealthCheck" {
            return Ok(());
        }
        fill(&mut check[&field], &json!({"proxyHeader": "NONE"}));
        &mut check[&field]
    };
    fill(probe, &json!({"port": 80, "requestPath": "/"}));
    require(probe["port"].as_i64().is_some_and(|port| (1..=65535).contains(&port)), probe, "port", "It is no port.")?;
    require(text(&probe["requestPath"]).starts_with('/'), probe, "requestPath", "It must start with a slash.")
}

/// Whether these instances may join the pool or the group at `holder`.
pub fn admit<'a>(store: &Store, holder: &Path, instances: impl Iterator<Item = &'a str> + Clone) -> Outcome<()> {
    let key = holder.to_string();
    let subnetwork_of = |instance: &str| store.get(instance).map(|it| &it.fields["networkInterfaces"][0]["subnetwork"]);
    let mut subnetwork = store.get(&key).and_then(|group| subnetwork_of(group.members.first()?));
    for instance in instances.clone() {
        let own = subnetwork_of(instance).ok_or_else(|| not_found(instance))?;
        if holder.kind == "targetPools" {
            if !is_in_region(instance, holder) {
                return Err(invalid("resource.instances", instance, "It must be in the pool's project and region."));
            }
        } else if !instance.starts_with(&format!("{}/", holder.location().unwrap_or_default())) {
            return Err(invalid("resource.instances", instance, "It must be in the group's project and zone."));
        } else if *subnetwork.get_or_insert(own) != own {
            return Err(Refusal::new(
                400,
                "wrongSubnetwork",
                format!("'{instance}' is not in the subnetwork of '{key}'."),
            ));
        }
    }
    if holder.kind == "instanceGroups" && is_balanced(store, &key) {
        balanced_once(store, &key, instances)
    } else {
        Ok(())
    }
}

fn is_in_region(zonal: &str, regional: &Path) -> bool {
    let parts: Vec<_> = zonal.split('/').collect();
    matches!(parts[..], [_, project, _, zone, ..] if project == regional.project && region_of(zone) == last_part(&regional.scope))
}

fn is_balanced(store: &Store, group: &str) -> bool {
    let mut backends = store.of_kind("backendServices").flat_map(|(_, service)| items(&service.fields["backends"]));
    backends.any(|backend| path_of(&backend["group"]) == group)
}

fn balanced_once<'a>(store: &Store, group: &str, instances: impl Iterator<Item = &'a str>) -> Outcome<()> {
    let instances: Vec<_> = instances.collect();
    let Some(path) = Path::parse(group) else { return Ok(()) };
    for (other, _) in
        store.beside(&path, "instanceGroups").filter(|(other, _)| *other != group && is_balanced(store, other))
    {
        let members = store.get(other).map(|other| &other.members);
        if let Some(instance) =
            instances.iter().copied().find(|it| members.is_some_and(|members| members.contains(*it)))
        {
            let message = format!("Instance '{instance}' may belong to at most one load-balanced instance group.");
            return Err(Refusal::new(400, "instanceInMultipleLoadBalancedIgs", message));
        }
    }
    Ok(())
}
