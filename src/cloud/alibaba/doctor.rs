//! Checks the cluster, and that the account's key works and may read what the enabled controllers read.

use anyhow::Context as _;
use serde_json::Value;

use super::{
    LEASE, access,
    account::Account,
    api::{Call, Product},
    connect,
    flags::{Flags, Settings},
};
use crate::{
    cloud::Brakes,
    doctor::{
        Doctor, Finding, OrFix as _, Outcome, clock,
        lease::Lease,
        listed,
        rights::{self, Right},
    },
    plan::Mode,
    runtime::client::Source,
};

const ENDPOINTS: &str =
    "check the region, --network (vpc works only inside Alibaba Cloud) and the *_ENDPOINT variables";

pub async fn examine(Flags { controllers, process, election }: Flags, doctor: &Doctor) {
    let (namespace, prefix) = election.place(LEASE);
    let settings = controllers.settle().and_then(|settings| Ok((settings, Lease::of(&election.check(LEASE)?))));
    let Some((settings, lease)) = doctor.settings(settings) else { return };

    let cluster = doctor.reach_own(Source::from_flag(process.kubeconfig)).await;
    let objects = access("", "");
    let needed = rights::granted_by(&objects).into_iter().filter_map(|(_, it)| narrow(it, &settings, lease.as_ref()));
    let fix = "grant them as config/alibaba/rbac.yaml does";
    doctor.check("permissions", async { rights::held(cluster.get()?, needed.collect(), fix).await }).await;
    doctor.lease(&cluster, lease.as_ref()).await;
    if settings.mode == Mode::Apply {
        doctor.brake(&cluster, settings.brake, (&namespace, &prefix), &Brakes::KINDS).await;
    }

    let account = doctor.obtain("cloud", locate(&settings)).await;
    let knock = async { account.get()?.api.headers(&instances()).await.or_fix(ENDPOINTS) };
    doctor.check("cloud-clock", clock::compare(knock)).await;
    let accepted = doctor.obtain("cloud-credentials", async { log_in(account.get()?).await }).await;
    doctor.check("cloud-reads", async { reads(accepted.get()?, &settings).await }).await;
    if keeps_routes(&settings) {
        doctor.check("route-tables", async { route_tables(accepted.get()?, &settings).await }).await;
    }
}

fn keeps_routes(settings: &Settings) -> bool {
    settings.enabled.route && settings.routes.is_some() && settings.mode == Mode::Apply
}

fn narrow(right: Right, settings: &Settings, lease: Option<&Lease>) -> Option<Right> {
    let writes = settings.mode == Mode::Apply;
    let (nodes, balancers) = (settings.enabled.node && writes, settings.enabled.clb || settings.enabled.nlb);
    let reads_slices = settings.config.gates.endpoint_slices;
    let is_needed = match &*right.resource {
        "leases" => return lease?.narrow(right),
        "events" => return (right.verb != "update").then(|| right.only_for("Events")),
        "pods" => return (balancers && right.is_to_follow()).then(|| right.only_for("readiness gates")),
        "pods/status" => return (balancers && writes).then(|| right.only_for("readiness gates")),
        "nodes" => nodes || right.is_to_follow(),
        "nodes/status" => nodes || keeps_routes(settings),
        "services" => balancers && (right.is_to_follow() || (writes && right.verb == "patch")),
        "services/status" => balancers && writes,
        "endpoints" => balancers && !reads_slices && right.is_to_follow(),
        "endpointslices" => balancers && reads_slices && right.is_to_follow(),
        _ => writes,
    };
    is_needed.then_some(right)
}

async fn locate(settings: &Settings) -> Outcome<(Account, Finding)> {
    let fix = "outside the cluster's instances, give region, vpcid, vswitchid and an access key in the cloud config";
    let (account, _refresh) = connect::connect_within(settings, 1).await.or_fix(fix)?;
    let finding = Finding::ok(format!("cluster {} in {}", account.cluster_id, account.vpc));
    Ok((account, finding))
}

/// A refusal for want of a permission shows that the key itself is good.
async fn log_in(account: &Account) -> Outcome<(&Account, Finding)> {
    match account.api.run(&instances()).await {
        Err(error) if error.blames_the_key() => Err(error).or_fix("give the role a valid access key or RAM role"),
        Err(error) if error.is(&["Timestamp"]) => Err(error).or_fix("synchronise this host's clock with NTP"),
        Err(error) if !error.is_definite() => Err(error).or_fix(ENDPOINTS),
        _ => Ok((account, Finding::ok("the cloud accepts the access key"))),
    }
}

fn instances() -> Call {
    Product::Ecs.call("DescribeInstances").set("MaxResults", 10)
}

async fn reads(Account { api, vpc, .. }: &Account, settings: &Settings) -> Outcome {
    let enabled = settings.enabled;
    let balancers = enabled.clb || enabled.nlb;
    let calls = [
        (enabled.node, instances()),
        (balancers, Product::Vpc.call("DescribeVpcAttribute").set("VpcId", vpc)),
        (balancers, Product::Ecs.call("DescribeNetworkInterfaces").set("VpcId", vpc).set("MaxResults", 10)),
        (enabled.clb, Product::Slb.call("DescribeLoadBalancers").set("PageNumber", 1).set("PageSize", 10)),
        (enabled.nlb, Product::Nlb.call("ListLoadBalancers").set("MaxResults", 10)),
        (enabled.nlb, Product::Nlb.call("ListListeners").set("MaxResults", 10)),
        (enabled.nlb, Product::Nlb.call("ListServerGroups").set("MaxResults", 10)),
    ];
    let mut faults = Vec::new();
    let calls: Vec<_> = calls.into_iter().filter_map(|(is_needed, call)| is_needed.then_some(call)).collect();
    for call in &calls {
        let Err(error) = api.run(call).await else { continue };
        let fix = match &error {
            _ if !error.is_definite() => ENDPOINTS.into(),
            _ if error.is(&["NotFound"]) => "correct vpcid and region in the cloud config".into(),
            _ => format!("allow {} in the RAM policy", action(call)),
        };
        faults.push(Finding::failed(error.to_string(), fix));
    }
    let allowed = if calls.is_empty() { "none is needed".into() } else { listed(calls.iter().map(action), ", ") };
    Ok(Finding::gravest(faults).unwrap_or_else(|| Finding::ok(allowed)))
}

fn action(call: &Call) -> String {
    format!("{}:{}", call.product.name(), call.action)
}

async fn route_tables(Account { api, vpc, .. }: &Account, settings: &Settings) -> Outcome {
    let mut tables = settings.config.route_tables.clone();
    if tables.is_empty() {
        let call = Product::Vpc.call("DescribeRouteTableList").set("VpcId", vpc).set("PageSize", 50);
        let found = api.numbered_pages::<Value>(call, "RouterTableList.RouterTableListType").await;
        let found = found.or_fix("allow vpc:DescribeRouteTableList in the RAM policy")?;
        tables.extend(found.iter().filter_map(|table| table["RouteTableId"].as_str().map(String::from)));
        if tables.len() != 1 {
            let fix = "name those to use in the cloud config's routeTableIDs";
            return Err(Finding::failed(format!("{vpc} has {} route tables", tables.len()), fix));
        }
    }
    for table in &tables {
        let call = Product::Vpc.call("DescribeRouteEntryList").set("RouteTableId", table).set("MaxResult", 10);
        let fix = "correct routeTableIDs in the cloud config, or allow vpc:DescribeRouteEntryList in the RAM policy";
        api.run(&call).await.with_context(|| table.clone()).or_fix(fix)?;
    }
    Ok(Finding::ok(format!("{} can be read", listed(&tables, ", "))))
}
