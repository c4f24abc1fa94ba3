//! One loopback port for every product: the gateway in front of the account.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use http::{Method, Response};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde_json::{Value, json};

use super::keys::{Key, Keys};
use super::metadata::{self, Metadata};
use super::params::{Outcome, Params, not_found, require};
use super::signature::{Claims, parameters};
use super::{Account, REGION};
use crate::cloud::{Call, Calls, Order, Refusal, Request, Server, json_reply, text_reply};

const PRODUCTS: [(&str, &str); 5] = [
    ("2014-05-26", "ecs"),
    ("2016-04-28", "vpc"),
    ("2014-05-15", "slb"),
    ("2022-04-30", "nlb"),
    ("2022-12-15", "eflo"),
];

/// The parameters that can name what a call is about, the most telling first.
const TARGETS: [&str; 11] = [
    "ListenerId",
    "ServerGroupName",
    "VServerGroupName",
    "LoadBalancerId",
    "ServerGroupId",
    "VServerGroupId",
    "LoadBalancerName",
    "SecurityGroupId",
    "NetworkInterfaceId",
    "ResourceId.1",
    "RouteEntries.1.RouteTableId",
];

#[derive(Default)]
struct State {
    account: Account,
    keys: Keys,
    metadata: Metadata,
    rate_limit: Option<u32>,
    /// For each action, when its present second began, and the calls since.
    windows: HashMap<String, (Instant, u32)>,
    requests: u64,
}

/// The region `cn-hangzhou`, with the VPC `vpc-test` (`10.0.0.0/12`), its route table `vtb-a`, and a vSwitch `vsw-a`,
/// `vsw-b` and `vsw-c` in each zone. Every certificate exists and is valid, unless its id says `missing` or `expired`.
pub struct Cloud {
    /// Calls are named `slb:CreateLoadBalancer`, `nlb:ListListeners`, `metadata:token`, `metadata:region-id`. The input
    /// of one holds its flat parameters, its `AccessKeyId`, and its `Headers`. The page limit applies to `NextToken` lists.
    pub calls: Calls,
    state: Arc<Mutex<State>>,
    server: Server,
}

impl Cloud {
    pub fn start() -> Result<Self> {
        let (calls, state) = (Calls::default(), Arc::<Mutex<State>>::default());
        let shared = (calls.clone(), Arc::clone(&state));
        let server = Server::start(move |request| serve(shared.0.clone(), Arc::clone(&shared.1), request))?;
        Ok(Self { calls, state, server })
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address()
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// Instances, interfaces, quotas, timing and the like. No call is answered while it is held.
    pub fn account(&self) -> MappedMutexGuard<'_, Account> {
        MutexGuard::map(self.state.lock(), |state| &mut state.account)
    }

    /// See [`Account::state`].
    pub fn state(&self) -> Value {
        self.account().state()
    }

    /// A call by the account's owner, which the journal does not show: see [`Account::console`]. It waits for a job
    /// that holds the resource.
    #[track_caller]
    pub fn console(&self, action: &str, params: &Value) -> Value {
        let is_busy = |error: &Refusal| error.code == "Conflict.Lock" || error.code.starts_with("IncorrectStatus");
        let attempt =
            || Some(self.account().console(action, params)).filter(|outcome| !outcome.as_ref().is_err_and(is_busy));
        match crate::eventually(&format!("the resource is free for {action}"), attempt) {
            Ok(reply) => reply,
            Err(error) => panic!("the cloud refuses {action} {params}: {error:?}"),
        }
    }

    /// A permanent key, or with a lifetime a temporary one. Secrets start `labsecret`, and tokens `labtoken`.
    pub fn issue_key(&self, lifetime: Option<Duration>) -> Key {
        self.state.lock().keys.issue(lifetime)
    }

    pub fn revoke_key(&self, id: &str) {
        self.state.lock().keys.revoke(id);
    }

    /// Ends every temporary key and IMDSv2 token ahead of its time.
    pub fn expire_tokens(&self) {
        let mut state = self.state.lock();
        state.keys.expire_temporary();
        state.metadata.end_sessions();
    }

    /// How long the keys last that the instance's RAM role gets from now on.
    pub fn set_role_lifetime(&self, lifetime: Duration) {
        self.state.lock().metadata.role_lifetime = lifetime;
    }

    /// Lets the metadata service answer without an IMDSv2 token.
    pub fn allow_plain_metadata(&self) {
        self.state.lock().metadata.demands_token = false;
    }

    /// Answers `Throttling.User` past this many calls a second of any one action.
    pub fn set_rate_limit(&self, per_second: Option<u32>) {
        self.state.lock().rate_limit = per_second;
    }

    /// Delays every call. Route changes that then overlap are refused.
    pub fn set_latency(&self, latency: Duration) {
        self.calls.set_latency(latency);
        self.account().timing.route_lock = latency * 3 / 4;
    }
}

async fn serve(calls: Calls, state: Arc<Mutex<State>>, request: Request) -> Option<Response<String>> {
    if request.method == Method::CONNECT {
        let call = Call::new("proxy:connect", request.header("host").unwrap_or_default(), false, Value::Null);
        return calls.serve(call, |_| async { text_reply(502, "The lab leads nowhere.") }).await;
    }
    if let Some(item) = metadata::item(&request) {
        let answer = async |order| {
            let State { metadata, keys, .. } = &mut *state.lock();
            match order {
                Order::Refuse(error) => text_reply(error.status, error.message),
                _ => metadata.answer(item, &request, keys),
            }
        };
        return calls.serve(Call::new(format!("metadata:{item}"), "", false, Value::Null), answer).await;
    }

    let mut params = parameters(&request);
    let claims = Claims::of(&request, &params);
    let product = PRODUCTS.iter().find(|(version, _)| *version == claims.version).map_or("unknown", |entry| entry.1);
    let action = format!("{product}:{}", claims.action);
    let call = journal_entry(&action, &request, &claims, &params);
    shorten_page(&mut params, &calls);
    let answer = async |order| {
        let mut state = state.lock();
        let outcome = state.admit(&action, &request, &claims, &params).and_then(|()| match order {
            Order::Proceed => state.account.call(&action, &params),
            Order::FailLater(_) => state.account.call_with_failing_job(&action, &params),
            Order::Refuse(error) => Err(error),
        });
        let (status, mut body) = match outcome {
            Ok(body) => (200, body),
            Err(Refusal { status, code, message }) => (status, json!({"Code": code, "Message": message})),
        };
        state.requests += 1;
        body["RequestId"] = format!("REQUEST-{}", state.requests).into();
        json_reply(status, &body)
    };
    calls.serve(call, answer).await
}

fn journal_entry(action: &str, request: &Request, claims: &Claims, params: &Params) -> Call {
    let is_read = ["Describe", "List", "Get"].iter().any(|verb| claims.action.starts_with(verb));
    let target = TARGETS.iter().find_map(|name| params.get(name)).unwrap_or_default();
    let headers = request.headers.keys().map(|name| (name.as_str(), request.header(name.as_str())));
    let mut input = json!(params.0);
    input["AccessKeyId"] = claims.key_id.as_str().into();
    input["Headers"] = headers.filter(|(name, _)| !name.starts_with("x-acs-")).collect();
    Call::new(action, target, !is_read, input)
}

fn shorten_page(params: &mut Params, calls: &Calls) {
    for name in ["MaxResults", "MaxResult"] {
        if let Some(wanted) = params.get(name).and_then(|size| size.parse().ok()) {
            params.0.insert(name.to_owned(), calls.page_length(wanted).to_string());
        }
    }
}

impl State {
    fn admit(&mut self, action: &str, request: &Request, claims: &Claims, params: &Params) -> Outcome<()> {
        self.keys.authenticate(request, claims)?;
        let is_v1 = params.get("Signature").is_some();
        require(!is_v1 || params.get("Format") == Some("JSON"), "InvalidParameter", "The lab speaks no XML.")?;
        // ECS serves instances of other regions too.
        let region = match action.split(':').next() {
            Some("ecs") => params.required("RegionId").map(|_| REGION)?,
            Some("vpc" | "slb") => params.required("RegionId")?,
            _ => params.get("RegionId").unwrap_or(REGION),
        };
        if region != REGION {
            return Err(not_found("InvalidRegionId.NotFound", "RegionId"));
        }
        let Some(limit) = self.rate_limit else { return Ok(()) };
        let window = self.windows.entry(action.to_owned()).or_insert((Instant::now(), 0));
        if window.0.elapsed() >= Duration::from_secs(1) {
            *window = (Instant::now(), 0);
        }
        window.1 += 1;
        require(window.1 <= limit, "Throttling.User", "Request was denied due to user flow control.")
    }
}
