//! One round over the routes, for a plan.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};

use super::{
    Held, Need, Routes,
    marks::Marks,
    plan::{Leftovers, Plan, plan},
    round::{Rounds, describe},
};
use crate::{
    cloud::cause,
    plan::{Cause, Change, Report},
};

pub async fn run<R: Routes>(mut rounds: Rounds<'_, R>, routes: &R, marks: &Marks<'_>, report: &Report) -> Result<()> {
    // As in a round: a provider learns from the needs which routes are ours, and from the listing what is needed.
    rounds.demand().await?;
    let (held, demand) = (routes.list().await?, rounds.demand().await?);
    let Plan { delete, create } = rounds.plan(&demand, &held);
    let ranges = demand.nodes.iter().flat_map(|node| node.pod_ranges.iter().map(move |range| (range, node)));
    let holders: BTreeMap<_, _> = ranges.collect();

    for Held { route, name, .. } in &delete {
        let change = describe(Change::delete("route", &**name), route);
        match holders.get(&route.range) {
            Some(node) => report.change(&cause(&node.reference()), change.interrupting()),
            None => report.change(&Cause::new("pod range", route.range.to_string()), change),
        }
    }
    for (index, route) in &create {
        let node = &demand.nodes[*index];
        report
            .change(&cause(&node.reference()), describe(Change::create("route", format!("for {}", node.name)), route));
    }

    let deleted: BTreeSet<_> = delete.iter().map(|held| (&held.route, &held.name)).collect();
    let mut after: Vec<_> = held.iter().filter(|held| !deleted.contains(&(&held.route, &held.name))).cloned().collect();
    after.extend(create.iter().map(|(_, route)| Held { route: (*route).clone(), name: Box::default(), is_ours: true }));
    rounds.mark(&demand, &after);
    for (node, need) in demand.nodes.iter().zip(&demand.needs) {
        marks.write(&node.name).await?;
        if matches!(need, Need::Unknown) {
            report.unread(format_args!("the routes of Node {}", node.name), anyhow!("its instance is not known"));
        }
    }

    let needs: Vec<_> = demand.nodes.iter().map(|node| &*node.pod_ranges).zip(&demand.needs).collect();
    for Held { route, name, .. } in plan(&needs, &after, Leftovers::Delete).delete {
        if !holders.contains_key(&route.range) {
            let (range, target) = (route.range, &route.target);
            let doubt = "routes carry no mark, so it may be a user's or another cluster's";
            report.orphan(
                "route",
                &**name,
                format!("it leads {range} to {target}, and no Node has that range; {doubt}"),
            );
        }
    }
    Ok(())
}
