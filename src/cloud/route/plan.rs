//! Which routes to delete and to create.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ipnet::IpNet;

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Route {
    pub table: Arc<str>,
    pub range: IpNet,
    /// The instance, in one spelling whether it comes from a Node or from the cloud.
    pub target: Box<str>,
}

/// A route as the cloud holds it.
#[derive(Clone, Debug, PartialEq)]
pub struct Held {
    pub route: Route,
    /// What the cloud calls it.
    pub name: Box<str>,
    /// Another's route can serve a Node, but is never deleted.
    pub is_ours: bool,
}

/// What one Node asks of the routes.
#[derive(Debug)]
pub enum Need {
    Routes(Vec<Route>),
    /// These stay if they exist, and are not made if they do not.
    Keep(Vec<Route>),
    /// Its instance is not known just now, so every route to its pod ranges stays.
    Unknown,
    Nothing,
}

/// What becomes of a route of ours that no Node needs.
#[derive(Clone, Copy)]
pub enum Leftovers<'a> {
    Delete,
    /// For a cloud whose routes carry no mark: it goes only if it was seen to serve a Node that has since been
    /// deleted, or if it takes traffic from a Node's range.
    DeleteIfProven {
        departed: &'a BTreeSet<Route>,
    },
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan<'a> {
    /// These go first: a freed range may be about to go to another Node.
    pub delete: Vec<&'a Held>,
    /// Each with the index of its Node.
    pub create: Vec<(usize, &'a Route)>,
}

/// `needs` has each Node's pod ranges and its need.
pub fn plan<'a>(needs: &[(&[IpNet], &'a Need)], held: &'a [Held], leftovers: Leftovers<'_>) -> Plan<'a> {
    let (mut wanted, mut kept, mut unknown) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::<&IpNet>::new());
    for (index, (ranges, need)) in needs.iter().enumerate() {
        match need {
            Need::Routes(routes) => wanted.extend(routes.iter().map(|route| (route, index))),
            Need::Keep(routes) => kept.extend(routes),
            Need::Unknown => unknown.extend(*ranges),
            Need::Nothing => {}
        }
    }
    let claimed: BTreeSet<_> = wanted.keys().chain(&kept).map(|route| (&*route.table, route.range)).collect();
    let is_in_the_way = |route: &Route| {
        std::iter::successors(Some(route.range), IpNet::supernet).any(|range| claimed.contains(&(&*route.table, range)))
    };
    let is_stale = |route: &Route| {
        let is_needed = wanted.contains_key(route) || kept.contains(route) || unknown.contains(&route.range);
        !is_needed
            && match leftovers {
                Leftovers::Delete => true,
                Leftovers::DeleteIfProven { departed } => departed.contains(route) || is_in_the_way(route),
            }
    };
    let present: BTreeSet<_> = held.iter().map(|held| &held.route).collect();
    Plan {
        delete: held.iter().filter(|held| held.is_ours && is_stale(&held.route)).collect(),
        create: wanted
            .iter()
            .filter(|(route, _)| !present.contains(**route))
            .map(|(route, index)| (*index, *route))
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::vec,
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    fn route(range: &str, target: &str) -> Route {
        Route { table: "t".into(), range: range.parse().unwrap(), target: target.into() }
    }

    fn ours(route: Route) -> Held {
        Held { route, name: "r".into(), is_ours: true }
    }

    #[test]
    fn an_unmarked_route_goes_only_with_proof() {
        let need = Need::Routes(vec![route("10.0.1.0/24", "a")]);
        let held = ["10.0.1.0/24", "10.0.1.128/25", "10.0.0.0/16", "10.0.2.0/24", "10.0.3.0/24"];
        let held = held.map(|range| ours(route(range, "b")));
        let departed = &[route("10.0.3.0/24", "b")].into();
        let plan = plan(&[(&[], &need)], &held, Leftovers::DeleteIfProven { departed });
        assert_eq!(plan.delete, [&held[0], &held[1], &held[4]]);
    }

    #[test]
    fn a_silent_node_gets_no_route_but_its_range_is_cleared() {
        let (need, held) = (Need::Keep(vec![route("10.0.1.0/24", "a")]), [ours(route("10.0.1.0/24", "b"))]);
        let plan = plan(&[(&[], &need)], &held, Leftovers::DeleteIfProven { departed: &BTreeSet::new() });
        assert_eq!(plan, Plan { delete: vec![&held[0]], create: Vec::new() });
    }

    #[test]
    fn the_route_of_a_node_whose_instance_is_unknown_stays() {
        let held = [ours(route("10.0.1.0/24", "a"))];
        assert_eq!(plan(&[(&[held[0].route.range], &Need::Unknown)], &held, Leftovers::Delete), Plan::default());
        assert_eq!(plan(&[], &held, Leftovers::Delete).delete.len(), 1);
    }

    fn routes() -> impl Strategy<Value = Route> {
        (0..4, 23..26, "[ab]").prop_map(|(third, bits, target)| route(&format!("10.0.{}.0/{bits}", 2 * third), &target))
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn an_applied_plan_leaves_nothing_to_do_and_spares_the_routes_of_others(
            wanted in vec(routes(), 0..5),
            cloud in vec((routes(), any::<bool>()), 0..8),
            is_marked: bool,
        ) {
            let (need, departed) = (Need::Routes(wanted), &BTreeSet::new());
            let leftovers = if is_marked { Leftovers::Delete } else { Leftovers::DeleteIfProven { departed } };
            let before: Vec<_> = cloud.into_iter().map(|(route, is_ours)| Held { is_ours, ..ours(route) }).collect();
            let first = plan(&[(&[], &need)], &before, leftovers);
            prop_assert!(first.delete.iter().all(|held| held.is_ours));
            let kept = before.iter().filter(|held| !first.delete.contains(held)).cloned();
            let after: Vec<_> = kept.chain(first.create.iter().map(|(_, route)| ours((*route).clone()))).collect();
            prop_assert_eq!(plan(&[(&[], &need)], &after, leftovers), Plan::default());
        }
    }
}
