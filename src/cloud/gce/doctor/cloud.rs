//! Checks that Compute accepts the role's token, and lets it read what the enabled controllers read.

use futures::future::join_all;
use serde::de::IgnoredAny;

use crate::{
    cloud::gce::{
        api::{Collection, Config, Error, ErrorKind, Filter, Gce, Options},
        controllers::Name,
    },
    doctor::{Doctor, Finding, OrFix as _, Outcome, clock, listed},
};

/// Compute checks the permission before it looks for the resource, so none of this name need exist.
const TRIAL: &str = "deckhand-doctor";
const ENDPOINT: &str = "check api-endpoint in gce.conf, and the network and proxies on the way";
const OFF_CLOUD: &str = "off Compute Engine, give project-id, local-zone, network-name and token-url = nil in gce.conf, \
                         and use Application Default Credentials";

pub async fn examine(config: Config, options: Options, names: &[Name], doctor: &Doctor) {
    let connecting = async {
        let gce = Gce::connect(config, options).await.or_fix(OFF_CLOUD)?;
        let finding = Finding::ok(format!("project {}, zone {}", gce.project.id, gce.project.zone));
        Ok((gce, finding))
    };
    let gce = doctor.obtain("cloud", connecting).await;
    let knock = async {
        let Gce { compute, project, .. } = gce.get()?;
        compute.headers(&project.network).await.or_fix(ENDPOINT)
    };
    doctor.check("cloud-clock", clock::compare(knock)).await;
    let gce = doctor.obtain("cloud-credentials", async { log_in(gce.get()?).await }).await;
    doctor.check("cloud-reads", async { reads(gce.get()?, names).await }).await;
    doctor.check("cloud-network", async { network(gce.get()?).await }).await;
}

/// A refusal for want of a permission shows that the token itself is good.
async fn log_in(gce: &Gce) -> Outcome<(&Gce, Finding)> {
    let fix = format!("check token-url, and the instance's service account; {OFF_CLOUD}");
    gce.compute.log_in().await.or_fix(&fix)?;
    match gce.compute.get::<IgnoredAny>(&gce.project.network).await {
        Err(error) if error.is(ErrorKind::Unauthenticated) => Err(error).or_fix(&fix),
        Err(error) if error.is(ErrorKind::Unavailable) => Err(error).or_fix(ENDPOINT),
        _ => Ok((gce, Finding::ok("Compute accepts the token"))),
    }
}

async fn reads(gce: &Gce, names: &[Name]) -> Outcome {
    let Gce { project, compute, .. } = gce;
    let balances = names.iter().any(|name| matches!(name, Name::Service | Name::GkeService));
    // Each with its name in IAM.
    let mut kinds: Vec<(&str, Collection)> = vec![("instances", project.zonal(&project.zone, "instances"))];
    if names.contains(&Name::Route) {
        kinds.push(("routes", project.shared("routes")));
    }
    if balances {
        kinds.extend(["forwardingRules", "addresses", "targetPools"].map(|kind| (kind, project.regional(kind))));
        kinds.extend(["httpHealthChecks", "healthChecks"].map(|kind| (kind, project.global(kind))));
        kinds.push(("regionBackendServices", project.regional("backendServices")));
        kinds.push(("instanceGroups", project.zonal(&project.zone, "instanceGroups")));
        kinds.push(("firewalls", project.shared("firewalls")));
    }
    let filter = Filter::name_starts_with(TRIAL);
    let tries = kinds.iter().map(async |(kind, collection)| {
        let listed = compute.list::<IgnoredAny>(collection, Some(&filter)).await.err();
        let got =
            if *kind == "routes" { None } else { compute.get::<IgnoredAny>(&collection.named(TRIAL)).await.err() };
        [("list", listed), ("get", got)].into_iter().filter_map(move |(verb, error)| Some(refusal(kind, verb, &error?)))
    });
    let mut faults: Vec<_> = join_all(tries).await.into_iter().flatten().collect();
    if balances {
        faults.extend(gce.region_zones().await.or_fix("grant compute.zones.list, and check gce.conf").err());
    }
    let all = listed(kinds.iter().map(|(kind, _)| *kind).chain(balances.then_some("zones")), ", ");
    Ok(Finding::gravest(faults).unwrap_or_else(|| Finding::ok(all)))
}

fn refusal(kind: &str, verb: &str, error: &Error) -> Finding {
    match error.kind() {
        ErrorKind::Forbidden => {
            let detail = format!("compute.{kind}.{verb} is refused");
            let fix = "grant that to the role's Google service account, and check the instance's access scopes";
            if verb == "list" && !["routes", "addresses", "instanceGroups"].contains(&kind) {
                Finding::warning(format!("{detail}, so each is read by itself"), fix)
            } else {
                Finding::failed(detail, fix)
            }
        }
        _ if error.is_passing() => Finding::failed(error.to_string(), ENDPOINT),
        _ => Finding::failed(
            error.to_string(),
            "check project-id and local-zone in gce.conf, and that the API is enabled",
        ),
    }
}

async fn network(gce: &Gce) -> Outcome {
    let subnetwork = gce.subnetwork().await.or_fix("check network-name in gce.conf")?;
    let links = [("network-name", Some(&gce.project.network)), ("subnetwork-name", subnetwork.link())];
    let mut found = Vec::new();
    for (setting, link) in links.into_iter().filter_map(|(setting, link)| Some((setting, link?))) {
        let fix = format!("correct {setting} in gce.conf");
        match gce.compute.get::<IgnoredAny>(link).await {
            // The role gets by without, as it must in many a Shared VPC.
            Err(error) if error.is(ErrorKind::Forbidden) => return Err(Finding::skipped(error.to_string())),
            outcome => outcome.or_fix(&fix)?.ok_or_else(|| Finding::failed(format!("there is no {link}"), &fix))?,
        };
        found.push(link);
    }
    Ok(Finding::ok(listed(found, ", ")))
}
