//! Pod routes in the VPC's route tables.

use std::{cell::RefCell, collections::BTreeSet, sync::Arc, time::Instant};

use anyhow::{Result, anyhow, ensure};
use ipnet::IpNet;
use serde::Deserialize;
use tokio::sync::OnceCell;

use super::{
    api::{Api, Params, Product},
    flags::RouteSettings,
    metrics,
    provider_id::{ProviderId, is_excluded},
};
use crate::{
    cloud::{
        Controller,
        node::Node,
        route::{Held, Need, Route, Routes},
    },
    runtime::{conditions::Truth, events::Reference},
};

const ALREADY_GONE: [&str; 2] = ["VPC_ROUTER_ENTRY_NOT_EXIST", "InvalidRouteEntry.NotFound"];

pub struct Tables<'a> {
    /// Has room for one call: the cloud refuses a route change while another is under way in the VPC.
    api: Api,
    vpc: &'a str,
    settings: &'a RouteSettings,
    controller: &'a Controller,
    ids: OnceCell<Vec<Arc<str>>>,
    /// Tables that are named but do not exist. They must not keep the others from getting routes.
    gone: RefCell<BTreeSet<Arc<str>>>,
    /// Routes outside the cluster's range that a Node has needed. No other route out there is ever ours.
    outliers: RefCell<BTreeSet<Route>>,
}

impl<'a> Tables<'a> {
    /// Without `ids`, the VPC's only table is used.
    pub fn new(
        api: &Api,
        vpc: &'a str,
        ids: &[String],
        settings: &'a RouteSettings,
        controller: &'a Controller,
    ) -> Self {
        let ids = OnceCell::new_with((!ids.is_empty()).then(|| ids.iter().map(|id| id.as_str().into()).collect()));
        Self {
            api: api.limited(1),
            vpc,
            settings,
            controller,
            ids,
            gone: RefCell::default(),
            outliers: RefCell::default(),
        }
    }

    async fn ids(&self) -> Result<&[Arc<str>]> {
        let discover = async || {
            let call = Product::Vpc.call("DescribeRouteTableList").set("VpcId", self.vpc).set("PageSize", 50);
            let tables = self.api.numbered_pages::<Table>(call, "RouterTableList.RouterTableListType").await?;
            let (vpc, count) = (self.vpc, tables.len());
            ensure!(
                count == 1,
                "{vpc} has {count} route tables: name those to use in the cloud config's routeTableIDs"
            );
            Ok(tables.into_iter().map(|table| table.route_table_id).collect())
        };
        self.ids.get_or_try_init(discover).await.map(Vec::as_slice).inspect_err(|error| self.complain(error))
    }

    /// No object is at fault, so the Warning is about the name that the Go program gives it.
    fn complain(&self, error: &anyhow::Error) {
        let (api_version, kind, name) = ("v1".into(), "Event".into(), "route-controller".into());
        let regarding = Reference { api_version, kind, name, ..Reference::default() };
        self.controller.warn(regarding, "SyncRouteFailed", format!("Cannot check the routes: {error:#}"));
    }

    fn is_in_cluster(&self, route: &Route) -> bool {
        self.settings.cluster_ranges.iter().any(|cluster| cluster.contains(&route.range))
    }

    fn need(&self, node: &Node, tables: &[Arc<str>]) -> Need {
        let range = node.pod_ranges.iter().find(|range| matches!(range, IpNet::V4(_)));
        let (Some(id), Some(&range), false) = (ProviderId::of(node), range, is_excluded(node)) else {
            return Need::Nothing;
        };
        let route = |table: &Arc<str>| Route { table: table.clone(), range, target: id.instance.into() };
        let routes: Vec<_> = tables.iter().map(route).collect();
        self.outliers.borrow_mut().extend(routes.iter().filter(|route| !self.is_in_cluster(route)).cloned());
        if node.is_deleting || node.ready == Some(Truth::Unknown) { Need::Keep(routes) } else { Need::Routes(routes) }
    }

    /// One outcome for each route, in their order. An entry can fail alone, in a call that succeeds.
    async fn change(
        &self,
        action: &'static str,
        routes: &[&Route],
        more: Params,
        harmless: &[&str],
    ) -> Vec<Result<()>> {
        let mut order: Vec<_> = routes.iter().enumerate().collect();
        order.sort_by_key(|(_, route)| &route.table);
        let mut outcomes: Vec<_> = routes.iter().map(|_| Ok(())).collect();
        let by_table = order.chunk_by(|(_, a), (_, b)| a.table == b.table);
        for batch in by_table.flat_map(|table| table.chunks(self.settings.batch_size)) {
            let entries = batch.iter().map(|(_, route)| {
                let entry = more.clone().set("RouteTableId", &route.table);
                entry.set("DstCidrBlock", route.range).set("NextHop", &route.target)
            });
            let reply = self.api.call::<Changed>(&Product::Vpc.call(action).objects("RouteEntries", entries)).await;
            for (index, route) in batch {
                outcomes[*index] = match &reply {
                    Ok(changed) => changed.outcome(route, harmless),
                    Err(error) if batch.len() == 1 && harmless.contains(&error.code()) => Ok(()),
                    Err(error) => Err(error.clone().into()),
                };
            }
        }
        outcomes
    }
}

impl Routes for Tables<'_> {
    async fn list(&self) -> Result<Vec<Held>> {
        let (began, tables) = (Instant::now(), self.ids().await?);
        let (mut held, mut gone) = (Vec::new(), BTreeSet::new());
        for table in tables {
            let call = (Product::Vpc.call("DescribeRouteEntryList").set("RouteTableId", table).set("MaxResult", 100))
                .set("RouteEntryType", "Custom")
                .set("NextHopType", "Instance");
            let entries = match self.api.pages::<Entry>(call, "RouteEntrys.RouteEntry").await {
                Ok(entries) => entries,
                Err(error) => {
                    let is_gone = error.is(&["RouteTable"]) && error.is(&["NotFound", "NotExist"]);
                    let error = anyhow::Error::new(error).context(format!("table {table}"));
                    self.complain(&error);
                    gone.insert(table.clone());
                    if !is_gone || gone.len() == tables.len() {
                        return Err(error);
                    }
                    continue;
                }
            };
            held.extend(entries.into_iter().filter_map(|entry| {
                let route = entry.route(table)?;
                let is_ours = self.is_in_cluster(&route) || self.outliers.borrow().contains(&route);
                Some(Held { route, name: entry.route_entry_id, is_ours })
            }));
        }
        self.gone.replace(gone);
        metrics::observe(&metrics::ROUTE_LATENCY, &["reconcile"], began);
        Ok(held)
    }

    async fn needs(&self, nodes: &[Arc<Node>]) -> Result<Vec<Need>> {
        let mut tables = self.ids().await?.to_vec();
        tables.retain(|table| !self.gone.borrow().contains(table));
        Ok(nodes.iter().map(|node| self.need(node, &tables)).collect())
    }

    async fn create(&self, routes: &[(&Node, &Route)]) -> Vec<Result<()>> {
        let (began, routes) = (Instant::now(), routes.iter().map(|(_, route)| *route).collect::<Vec<_>>());
        let to_instance = Params::default().set("NextHopType", "Instance");
        let outcomes = self.change("CreateRouteEntries", &routes, to_instance, &[]).await;
        metrics::observe(&metrics::ROUTE_LATENCY, &["create"], began);
        outcomes
    }

    async fn delete(&self, routes: &[&Held]) -> Vec<Result<()>> {
        let routes: Vec<_> = routes.iter().map(|held| &held.route).collect();
        let outcomes = self.change("DeleteRouteEntries", &routes, Params::default(), &ALREADY_GONE).await;
        for (route, _) in routes.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok()) {
            self.outliers.borrow_mut().remove(route);
        }
        outcomes
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Table {
    route_table_id: Arc<str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Entry {
    route_entry_id: Box<str>,
    destination_cidr_block: String,
    r#type: String,
    status: String,
    next_hops: Hops,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Hops {
    next_hop: Vec<Hop>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Hop {
    next_hop_type: String,
    next_hop_id: String,
}

impl Entry {
    /// Nothing for a route with several hops or for a default route: those are never a Node's.
    fn route(&self, table: &Arc<str>) -> Option<Route> {
        let [hop] = &*self.next_hops.next_hop else { return None };
        let range = self.destination_cidr_block.parse::<IpNet>().ok().filter(|range| range.prefix_len() > 0)?;
        let serves =
            self.r#type == "Custom" && hop.next_hop_type.eq_ignore_ascii_case("Instance") && self.status != "Deleting";
        serves.then(|| Route { table: table.clone(), range: range.trunc(), target: hop.next_hop_id.as_str().into() })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Changed {
    failed_route_entries: Option<Vec<Failed>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
#[expect(clippy::struct_field_names, reason = "the API's names")]
struct Failed {
    dst_cidr_block: String,
    next_hop: String,
    failed_code: String,
    failed_message: String,
}

impl Changed {
    fn outcome(&self, route: &Route, harmless: &[&str]) -> Result<()> {
        // A field that the cloud left out rules nothing out.
        let may_be = |said: &str, ours: &str| said.is_empty() || said == ours;
        let mut failures = self.failed_route_entries.iter().flatten().filter(|failed| {
            may_be(&failed.next_hop, &route.target) && may_be(&failed.dst_cidr_block, &route.range.to_string())
        });
        let failure = failures.find(|failed| !harmless.contains(&&*failed.failed_code));
        failure.map_or(Ok(()), |failed| {
            Err(anyhow!("in {}: {}: {}", route.table, failed.failed_code, failed.failed_message))
        })
    }
}
