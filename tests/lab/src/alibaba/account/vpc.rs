//! The VPC: its route tables, vSwitches and elastic addresses.

use std::collections::BTreeMap;
use std::time::Instant;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::attributes::without_empty;
use super::paging::Paging;
use super::{Account, VPC, unknown_action};
use crate::alibaba::params::{Outcome, Params, among, not_found, refusal, require};

const RANGE: &str = "10.0.0.0/12";
const BY_NUMBER: Paging = Paging { size_parameter: "PageSize", default: 10, most: 50, clamps: false };
const ROUTES: Paging = Paging { size_parameter: "MaxResult", default: 10, most: 100, clamps: true };

const DUPLICATE: &str = "VPC_ROUTE_ENTRY_CIDR_BLOCK_DUPLICATE";
const PENDING: &str = "VPC_ROUTE_ENTRY_STATUS_ERROR";
const ABSENT: &str = "VPC_ROUTER_ENTRY_NOT_EXIST";

#[derive(Clone, Debug)]
pub struct VSwitch {
    pub zone: String,
    pub free_addresses: u32,
}

struct Route {
    id: String,
    /// `Custom`, or `System` for the one that every table has.
    kind: &'static str,
    hop_type: String,
    hop: String,
    available_at: Instant,
}

impl Route {
    fn is_pending(&self) -> bool {
        Instant::now() < self.available_at
    }
}

#[derive(Default)]
pub struct Routes {
    /// By table, then by destination.
    tables: BTreeMap<String, BTreeMap<String, Route>>,
    locked_until: Option<Instant>,
}

impl Routes {
    pub fn summary(&self) -> Value {
        let custom = |routes: &BTreeMap<String, Route>| -> Value {
            routes.iter().filter(|(_, route)| route.kind == "Custom").map(|(to, route)| (to, &*route.hop)).collect()
        };
        without_empty(self.tables.iter().map(|(id, routes)| (id, custom(routes))).collect())
    }

    fn table(&mut self, params: &Params) -> Outcome<&mut BTreeMap<String, Route>> {
        let table = self.tables.get_mut(params.required("RouteTableId")?);
        table.ok_or_else(|| not_found("InvalidRouteTableId.NotFound", "RouteTableId"))
    }
}

/// The actions for one route and for many name the same things differently.
struct Spelling {
    destination: &'static str,
    hop: &'static str,
}

const SINGLE: Spelling = Spelling { destination: "DestinationCidrBlock", hop: "NextHopId" };
const BATCH: Spelling = Spelling { destination: "DstCidrBlock", hop: "NextHop" };

type Change = fn(&mut Account, &Params, &Spelling) -> Outcome<String>;

impl Account {
    pub fn add_route_table(&mut self, id: &str) {
        let (kind, hop_type, hop) = ("System", "local".to_owned(), String::new());
        let local = Route { id: format!("rte-{id}"), kind, hop_type, hop, available_at: Instant::now() };
        self.routes.tables.entry(id.to_owned()).or_insert_with(|| [(RANGE.to_owned(), local)].into());
    }

    pub fn remove_route_table(&mut self, id: &str) {
        self.routes.tables.remove(id);
    }

    pub(super) fn vpc_action(&mut self, action: &str, params: &Params) -> Outcome {
        let is_here = params.admits("VpcId", VPC);
        match action {
            "DescribeVpcAttribute" if params.required("VpcId")? == VPC => Ok(json!({
                "VpcId": VPC, "CidrBlock": RANGE, "SecondaryCidrBlocks": {"SecondaryCidrBlock": self.secondary_ranges},
            })),
            "DescribeVpcAttribute" => Err(not_found("InvalidVpcId.NotFound", "VpcId")),
            "DescribeVSwitches" => {
                let found = self.vswitches.iter().filter(|(id, _)| is_here && params.admits("VSwitchId", id));
                Ok(BY_NUMBER.by_number(params, found)?.reply(&["VSwitches", "VSwitch"], |(id, own)| {
                    let free = own.free_addresses;
                    json!({"VSwitchId": id, "VpcId": VPC, "ZoneId": own.zone, "AvailableIpAddressCount": free})
                }))
            }
            "DescribeEipAddresses" => {
                let is_clb = params.admits("AssociatedInstanceType", "SlbInstance");
                let found = self.eips.iter().filter(|(_, clb)| is_clb && params.admits("AssociatedInstanceId", clb));
                let page = Paging { most: 100, ..BY_NUMBER }.by_number(params, found)?;
                Ok(page.reply(&["EipAddresses", "EipAddress"], |(address, clb)| {
                    json!({"IpAddress": address, "InstanceId": clb, "InstanceType": "SlbInstance", "Status": "InUse"})
                }))
            }
            "DescribeRouteTableList" => {
                let found = self.routes.tables.keys().filter(|id| is_here && params.admits("RouteTableId", id));
                let describe = |id| json!({"RouteTableId": id, "VpcId": VPC, "Status": "Available"});
                Ok(BY_NUMBER.by_number(params, found)?.reply(&["RouterTableList", "RouterTableListType"], describe))
            }
            "DescribeRouteEntryList" => self.describe_routes(params),
            "CreateRouteEntry" => self.change_route(params, Self::create_route),
            "DeleteRouteEntry" => self.change_route(params, Self::delete_route),
            "CreateRouteEntries" => self.change_routes(params, Self::create_route),
            "DeleteRouteEntries" => self.change_routes(params, Self::delete_route),
            _ => Err(unknown_action()),
        }
    }

    fn describe_routes(&mut self, params: &Params) -> Outcome {
        let destinations = params.list("DestCidrBlockList", 100)?;
        let found = self.routes.table(params)?.iter().filter(|(to, route)| {
            let own = [
                ("DestinationCidrBlock", to.as_str()),
                ("RouteEntryId", &route.id),
                ("RouteEntryType", route.kind),
                ("NextHopType", &route.hop_type),
                ("NextHopId", &route.hop),
            ];
            among(&destinations, to) && own.iter().all(|(filter, value)| params.admits(filter, value))
        });
        let page = ROUTES.by_token(params, found.map(|entry| (entry.1.id.clone(), entry)))?;
        Ok(page.reply(&["RouteEntrys", "RouteEntry"], |(to, route)| {
            json!({
                "RouteEntryId": route.id, "RouteTableId": params.text("RouteTableId"), "DestinationCidrBlock": to,
                "Type": route.kind, "Status": if route.is_pending() { "Pending" } else { "Available" },
                "NextHops": {"NextHop": [{"NextHopType": route.hop_type, "NextHopId": route.hop}]},
            })
        }))
    }

    fn lock_routes(&mut self) -> Outcome<()> {
        if self.console.is_none() {
            let now = Instant::now();
            let is_free = self.routes.locked_until.is_none_or(|until| until <= now);
            require(is_free, "OperationConflict", "Another route change is in progress in this VPC.")?;
            self.routes.locked_until = Some(now + self.timing.route_lock);
        }
        Ok(())
    }

    fn change_route(&mut self, params: &Params, change: Change) -> Outcome {
        self.lock_routes()?;
        let id = change(self, params, &SINGLE).map_err(|error| match error.code.as_str() {
            DUPLICATE => refusal("InvalidCIDRBlock.Duplicate", error.message),
            PENDING => refusal("IncorrectRouteEntryStatus", error.message),
            ABSENT => not_found("InvalidRouteEntry.NotFound", "route entry"),
            _ => error,
        })?;
        Ok(json!({"RouteEntryId": id}))
    }

    /// Each entry fails alone, in a reply that is a success.
    fn change_routes(&mut self, params: &Params, change: Change) -> Outcome {
        let entries = params.required_objects("RouteEntries", 50)?;
        entries.iter().try_for_each(|entry| self.routes.table(entry).map(drop))?;
        self.lock_routes()?;
        let (mut done, mut failed) = (Vec::new(), Vec::new());
        for entry in entries {
            match change(self, &entry, &BATCH) {
                Ok(id) => done.push(id),
                Err(error) => failed.push(json!({
                    "DstCidrBlock": entry.text("DstCidrBlock"), "NextHop": entry.text("NextHop"),
                    "RouteEntryId": entry.text("RouteEntryId"),
                    "FailedCode": error.code, "FailedMessage": error.message,
                })),
            }
        }
        let counts = (done.len(), failed.len());
        Ok(
            json!({"SuccessCount": counts.0, "FailedCount": counts.1, "RouteEntryIds": done, "FailedRouteEntries": failed}),
        )
    }

    fn create_route(&mut self, entry: &Params, spelling: &Spelling) -> Outcome<String> {
        let (to, hop) = (entry.required(spelling.destination)?, entry.required(spelling.hop)?.to_owned());
        let is_range = to.parse::<IpNet>().is_ok_and(|range| range == range.trunc());
        require(is_range, "InvalidCidrBlock.Malformed", "The destination is not a range.")?;
        let hop_type = entry.get("NextHopType").unwrap_or("Instance").to_owned();
        if hop_type == "Instance" && !self.instances.contains_key(&hop) {
            return Err(not_found("InvalidNextHopId.NotFound", "next hop"));
        }
        let (id, quota) = (self.new_id("rte"), self.quotas.routes_per_table);
        let available_at = Instant::now() + self.lasting(self.timing.job);
        let table = self.routes.table(entry)?;
        if let Some(existing) = table.get(to) {
            let code = if existing.is_pending() { PENDING } else { DUPLICATE };
            return Err(refusal(code, "The table has a route for this destination."));
        }
        // The system route does not count.
        require(table.len() <= quota, "QuotaExceeded.RouteEntry", "The table has too many routes.")?;
        table.insert(to.to_owned(), Route { id: id.clone(), kind: "Custom", hop_type, hop, available_at });
        Ok(id)
    }

    fn delete_route(&mut self, entry: &Params, spelling: &Spelling) -> Outcome<String> {
        let id = entry.get("RouteEntryId");
        let (to, hop) = match id {
            Some(_) => ("", ""),
            None => (entry.required(spelling.destination)?, entry.required(spelling.hop)?),
        };
        let is_console = self.console.is_some();
        let table = self.routes.table(entry)?;
        let found = table.iter().find(|(own, route)| id.map_or(*own == to && route.hop == hop, |id| route.id == id));
        let (to, route) = found.ok_or_else(|| refusal(ABSENT, "The route does not exist."))?;
        require(is_console || !route.is_pending(), PENDING, "The route is still being made.")?;
        let (to, id) = (to.clone(), route.id.clone());
        table.remove(&to);
        Ok(id)
    }
}
