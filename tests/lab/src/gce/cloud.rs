//! The simulated cloud, as its administrator sees it. Nothing that is done through it enters the journal.
//!
//! A `collection` is a kind as URLs spell it, such as `firewalls`. It may be narrowed: `zones/us-central1-b/instanceGroups`,
//! `projects/host-project/global/firewalls`. A bare kind is looked for everywhere, and created in the cluster's own
//! project, region and first zone.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use super::compute::{self, RateQuota};
use super::gkeauth::{self, GkeAuth};
use super::link::{Path, last_part, link};
use super::operations::Operations;
use super::store::Store;
use super::tokens::{self, TokenSource, Tokens};
use super::writes::{self, Caller};
use super::{Instance, NETWORK, PROJECT, REGION, SUBNETWORK, metadata};
use crate::cloud::{Calls, Fault, Refusal, Server, merge};
use crate::control_plane::must;
use crate::object::{items, text};
use crate::{Observation, PATIENCE, eventually, poll};

/// What a project has before any load balancer or route.
const GROUNDWORK: [&str; 5] = ["zones", "regions", "networks", "subnetworks", "instances"];

#[derive(Default)]
pub(super) struct State {
    pub store: Store,
    pub operations: Operations,
    pub tokens: Tokens,
    pub gkeauth: GkeAuth,
    pub metadata: BTreeMap<String, String>,
    pub rate_quota: Option<RateQuota>,
    pub unreachable: BTreeSet<String>,
    /// The project of the network that new instances join.
    network_project: String,
}

/// What the server's handlers share with the [`Cloud`].
#[derive(Clone, Default)]
pub(super) struct Shared {
    pub calls: Calls,
    state: Arc<Mutex<State>>,
}

impl Shared {
    /// Operations have no thread: those that are due end whenever someone looks.
    pub fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        let State { store, operations, .. } = &mut *state;
        operations.settle(store);
        state
    }
}

/// Its calls are named `collection.method`, with the resource's name as their target: `firewalls.insert`,
/// `backendServices.update`, `instances.aggregatedList`, `operations.wait`. Besides Compute's there are `metadata.get`,
/// whose target is the key, and `token.metadata`, `token.url`, `token.tenant` and `token.oauth`.
pub struct Cloud {
    pub calls: Calls,
    pub(super) shared: Shared,
    server: Server,
}

impl Cloud {
    /// One project with a custom-mode network and one subnetwork.
    pub fn start() -> Result<Self> {
        let shared = Shared::default();
        let handle = shared.clone();
        let server = Server::start(move |request| {
            let shared = handle.clone();
            async move {
                match request.path.split('/').nth(1) {
                    Some("computeMetadata" | "") => metadata::answer(&shared, &request).await,
                    Some("token") => tokens::answer(&shared, &request).await,
                    Some("v1") => gkeauth::answer(&shared, &request).await,
                    _ => compute::answer(&shared, &request).await,
                }
            }
        })?;
        shared.state().metadata = metadata::defaults();
        let cloud = Self { calls: shared.calls.clone(), shared, server };
        cloud.add_project(PROJECT);
        cloud.add_network(PROJECT);
        Ok(cloud)
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address()
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// The value for `api-endpoint`.
    pub fn endpoint(&self) -> String {
        format!("{}/compute/v1/", self.url())
    }

    pub fn add_project(&self, project: &str) {
        self.shared.state().store.add_project(project);
    }

    fn add_network(&self, project: &str) {
        project.clone_into(&mut self.shared.state().network_project);
        let (network, subnetwork) = self.network();
        self.put(&network, &json!({"autoCreateSubnetworks": false}));
        let pods = json!([{"rangeName": "pods", "ipCidrRange": "10.128.0.0/14"}]);
        let ranges = json!({"network": link(&network), "ipCidrRange": "10.0.0.0/20", "secondaryIpRanges": pods});
        self.put(&subnetwork, &ranges);
    }

    pub(super) fn move_network(&self, project: &str) {
        self.delete("subnetworks", SUBNETWORK);
        self.delete("networks", NETWORK);
        self.add_project(project);
        self.add_network(project);
    }

    /// The paths of the network and the subnetwork that new instances join.
    pub fn network(&self) -> (String, String) {
        let project = format!("projects/{}", self.shared.state().network_project);
        (format!("{project}/global/networks/{NETWORK}"), format!("{project}/regions/{REGION}/subnetworks/{SUBNETWORK}"))
    }

    #[track_caller]
    pub fn add_instance(&self, instance: &Instance) -> Value {
        let Instance { project, zone, mut body } = instance.clone();
        self.add_project(&project);
        let (network, subnetwork) = self.network();
        let subnetwork = self.shared.state().store.get(&subnetwork).map(|_| subnetwork);
        for interface in body["networkInterfaces"].as_array_mut().into_iter().flatten() {
            let mut whole = json!({"network": network, "subnetwork": subnetwork});
            merge(&mut whole, interface);
            *interface = whole;
        }
        self.insert(&format!("projects/{project}/zones/{zone}/instances"), &body)
    }

    /// Creates a resource under the API's rules and defaults, but with any external address. Links may be partial.
    #[track_caller]
    pub fn insert(&self, collection: &str, body: &Value) -> Value {
        let path = Path::placed(collection, text(&body["name"]));
        let store = &mut self.shared.state().store;
        let change = granted(writes::plan(store, Caller::Administrator, &path, "insert", body.clone(), None));
        change.apply(store);
        store.show(&path.to_string()).unwrap_or_default()
    }

    /// Stores a resource at a path from `projects/` on, with no check and no default. A group takes `instances`.
    #[track_caller]
    pub fn put(&self, path: &str, resource: &Value) {
        let path = Path::parse(path).expect("the path of a resource");
        self.shared.state().store.put(&path, resource.clone());
    }

    /// Applies a JSON merge patch, with no check. Use full [links](link).
    #[track_caller]
    pub fn edit(&self, collection: &str, name: &str, changes: &Value) {
        let path = self.locate(collection, name).unwrap_or_else(|| panic!("there is no {name} in {collection}"));
        let store = &mut self.shared.state().store;
        let mut resource = store.dump(&path).unwrap_or_default();
        merge(&mut resource, changes);
        store.put(&Path::parse(&path).expect("a stored path"), resource);
    }

    /// Panics if the resource is missing or in use.
    #[track_caller]
    pub fn delete(&self, collection: &str, name: &str) {
        let path = self.locate(collection, name).unwrap_or_else(|| panic!("there is no {name} in {collection}"));
        let (path, store) = (Path::parse(&path).expect("a stored path"), &mut self.shared.state().store);
        granted(writes::plan(store, Caller::Administrator, &path, "delete", Value::Null, None)).apply(store);
    }

    fn paths(&self, collection: &str) -> Vec<String> {
        let (state, narrowed) = (self.shared.state(), format!("/{collection}/"));
        let paths = state.store.of_kind(last_part(collection)).map(|(path, _)| path);
        paths.filter(|path| format!("/{path}").contains(&narrowed)).map(ToString::to_string).collect()
    }

    #[track_caller]
    fn locate(&self, collection: &str, name: &str) -> Option<String> {
        let mut paths = self.paths(collection);
        paths.retain(|path| last_part(path) == name);
        assert!(paths.len() < 2, "narrow the collection, for {name} could be any of {paths:?}");
        paths.pop()
    }

    /// As the API shows it, except that a group also has its `instances`.
    #[track_caller]
    pub fn get(&self, collection: &str, name: &str) -> Option<Value> {
        let path = self.locate(collection, name)?;
        self.shared.state().store.dump(&path)
    }

    /// [`get`](Self::get), for a resource that must be there.
    #[track_caller]
    pub fn find(&self, collection: &str, name: &str) -> Value {
        let Some(found) = self.get(collection, name) else {
            panic!("there is no {name} in {collection}; there are {:#?}", self.inventory())
        };
        found
    }

    pub fn list(&self, collection: &str) -> Vec<Value> {
        let (paths, state) = (self.paths(collection), self.shared.state());
        paths.iter().filter_map(|path| state.store.dump(path)).collect()
    }

    pub fn names(&self, collection: &str) -> Vec<String> {
        self.paths(collection).iter().map(|path| last_part(path).to_owned()).collect()
    }

    /// The sorted names of the instances in the pool of this name, or in the groups of this name in all zones.
    pub fn members(&self, collection: &str, name: &str) -> Vec<String> {
        let (paths, state) = (self.paths(collection), self.shared.state());
        let holders = paths.iter().filter(|path| last_part(path) == name).filter_map(|path| state.store.get(path));
        let mut names: Vec<_> = holders.flat_map(|it| &it.members).map(|path| last_part(path).to_owned()).collect();
        names.sort();
        names
    }

    /// How many instances each pool or each group has.
    pub fn sizes(&self, kind: &str) -> Vec<usize> {
        self.shared.state().store.of_kind(kind).map(|(_, resource)| resource.members.len()).collect()
    }

    /// Everything but zones, networks, subnetworks and instances, by path.
    pub fn resources(&self) -> BTreeMap<String, Value> {
        let state = self.shared.state();
        let paths =
            state.store.kinds().filter(|kind| !GROUNDWORK.contains(kind)).flat_map(|it| state.store.of_kind(it));
        paths.filter_map(|(path, _)| Some((path.to_string(), state.store.dump(path)?))).collect()
    }

    /// [`resources`](Self::resources) in short: sorted `kind/name`, once for each zone that has it.
    pub fn inventory(&self) -> Vec<String> {
        let short = |path: &String| Path::parse(path).map(|path| format!("{}/{}", path.kind, path.name));
        let mut inventory: Vec<_> = self.resources().keys().filter_map(short).collect();
        inventory.sort();
        inventory
    }

    /// Waits until the resource is there and `check` holds for it, and returns it. A failure shows it.
    #[track_caller]
    pub fn wait<O: Observation>(&self, collection: &str, name: &str, what: &str, check: impl Fn(&Value) -> O) -> Value {
        let Some(found) = poll(PATIENCE, || self.get(collection, name).filter(|it| check(it).found().is_some())) else {
            panic!(
                "still not true of {collection}/{name}: {what}\n{:#}",
                self.get(collection, name).unwrap_or_default()
            )
        };
        found
    }

    #[track_caller]
    pub fn wait_gone(&self, collection: &str, name: &str) {
        eventually(&format!("{collection}/{name} is gone"), || !self.names(collection).iter().any(|it| it == name));
    }

    /// Waits until [`members`](Self::members) are exactly these, in any order.
    #[track_caller]
    pub fn wait_members(&self, collection: &str, name: &str, expected: &[impl ToString]) {
        let mut expected: Vec<_> = expected.iter().map(ToString::to_string).collect();
        expected.sort();
        poll(PATIENCE, || self.members(collection, name) == expected);
        assert_eq!(self.members(collection, name), expected, "the members of {collection}/{name}");
    }

    /// The names at the ends of a list of links.
    pub fn link_names(links: &Value) -> Vec<&str> {
        items(links).iter().map(|link| last_part(text(link))).collect()
    }

    /// How long new operations take: 20 ms at first. An update or a delete shows only at its end.
    pub fn set_operation_time(&self, time: Duration) {
        self.shared.state().operations.time = time;
    }

    /// Makes `operations.wait` return after this long, done or not.
    pub fn set_wait_limit(&self, limit: Duration) {
        self.shared.state().operations.wait_limit = limit;
    }

    /// Ends the operations that are under way now.
    pub fn finish_operations(&self) {
        self.shared.state().operations.hurry();
    }

    pub fn pending_operations(&self) -> usize {
        self.shared.state().operations.pending()
    }

    /// Reports in the operation, and no longer at once, that a write's resource exists already or is in use. Google
    /// does either.
    pub fn report_errors_late(&self) {
        self.shared.state().operations.late_errors = true;
    }

    /// Allows so many calls in each window, for each project and for each of reads, lists, writes and operations.
    pub fn set_rate_quota(&self, calls: usize, window: Duration) {
        self.shared.state().rate_quota = Some(RateQuota::new(calls, window));
    }

    /// Allows a project only so many resources of a kind.
    pub fn set_resource_quota(&self, kind: &str, limit: usize) {
        self.shared.state().store.quotas.insert(kind.to_owned(), limit);
    }

    /// An unreachable zone answers 503, and fails an aggregated list unless the caller accepts a partial one.
    pub fn set_reachable(&self, zone: &str, reachable: bool) {
        let (zones, zone) = (&mut self.shared.state().unreachable, format!("zones/{zone}"));
        if reachable {
            zones.remove(&zone);
        } else {
            zones.insert(zone);
        }
    }

    /// Refuses writes to firewalls, as the host of a Shared VPC does.
    pub fn forbid_firewalls(&self) -> Fault {
        let refusal = Refusal::new(403, "forbidden", "Required 'compute.firewalls.create' permission");
        self.calls.on("firewalls.*").mutating().always().refuse(refusal)
    }

    /// Sets a key of the metadata server, such as `instance/zone`, or removes it.
    pub fn set_metadata(&self, key: &str, value: Option<&str>) {
        let metadata = &mut self.shared.state().metadata;
        match value {
            Some(value) => metadata.insert(key.to_owned(), value.to_owned()),
            None => metadata.remove(key),
        };
    }

    /// The value for `token-url`. What is posted there shows as the `input` of the call `token.url`.
    pub fn token_url(&self) -> String {
        format!("{}/token/generate", self.url())
    }

    /// A key file for `GOOGLE_APPLICATION_CREDENTIALS`. Its JWTs pass as bearer tokens, or in exchange for one.
    #[track_caller]
    pub fn service_account_key(&self) -> Value {
        must(self.shared.state().tokens.service_account_key(&self.url()))
    }

    /// A file as `gcloud auth application-default login` writes it.
    pub fn user_credentials(&self) -> Value {
        tokens::user_credentials(&self.url())
    }

    /// A file for workload identity federation, whose subject token is any text in `token_file`.
    pub fn federated_credentials(&self, token_file: &std::path::Path) -> Value {
        tokens::federated_credentials(&self.url(), token_file)
    }

    /// How long new tokens last: an hour at first.
    pub fn set_token_lifetime(&self, lifetime: Duration) {
        self.shared.state().tokens.lifetime = lifetime;
    }

    /// Makes Compute answer 401 to every token issued so far.
    pub fn revoke_tokens(&self) {
        self.shared.state().tokens.revoke();
    }

    /// The access tokens issued so far, which no log may show.
    pub fn tokens(&self) -> Vec<String> {
        self.shared.state().tokens.issued()
    }

    /// Where the tokens came from that Compute has accepted.
    pub fn token_sources(&self) -> Vec<TokenSource> {
        self.shared.state().tokens.used.iter().copied().collect()
    }

    /// A token for a test that calls Compute itself.
    pub fn issue_token(&self) -> String {
        self.shared.state().tokens.issue(TokenSource::OAuth)
    }
}

#[track_caller]
fn granted<T>(outcome: Result<T, Refusal>) -> T {
    must(outcome.map_err(|Refusal { status, code, message }| anyhow!("{message} ({status} {code})")))
}
