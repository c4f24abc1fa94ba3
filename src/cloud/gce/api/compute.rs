//! The Compute REST API, for any kind of resource. Each caller brings the types that it reads and writes.

use std::time::Duration;

use http::{HeaderMap, Method, header::CONTENT_TYPE};
use reqwest::{Client, Response, Url};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    sync::{Semaphore, watch},
    time::sleep,
};
use tracing::{debug, trace};

use super::{
    Collection, Error, ErrorKind, Filter, Link, Options,
    credentials::Credentials,
    meters::measure,
    operation::{Operation, Pending},
    quota::{Group, Quota, Retries},
    transport,
};
use crate::{plan::Mode, runtime::watch::ListItems};

/// Waiting for an operation does not count.
const CALLS_AT_ONCE: usize = 16;
const TIMEOUT: Duration = Duration::from_mins(1);
/// The server holds a wait for up to two minutes.
const WAIT_TIMEOUT: Duration = Duration::from_mins(3);
/// Ends a listing whose tokens never do.
const MAX_PAGES: usize = 2000;

pub struct Compute {
    http: Client,
    /// Ends in a slash, where `projects/` follows.
    endpoint: String,
    credentials: Credentials,
    /// Why there was no token for the last call, if there was none.
    token_failure: watch::Sender<Option<String>>,
    /// The one project that the credentials may be shown for.
    only_project: Option<String>,
    mode: Mode,
    quota: Quota,
    calls: Semaphore,
    pub(super) pending: Pending,
}

pub(super) struct Call<'a> {
    group: Group,
    method: Method,
    path: &'a Link,
    /// A custom method, which follows the path.
    verb: Option<&'a str>,
    query: Vec<(&'a str, String)>,
    body: Option<bytes::Bytes>,
}

impl<'a> Call<'a> {
    fn new(group: Group, method: Method, path: &'a Link) -> Self {
        Self { group, method, path, verb: None, query: Vec::new(), body: None }
    }

    pub(super) fn wait(operation: &'a Link) -> Self {
        Self { verb: Some("wait"), ..Self::new(Group::Operation, Method::POST, operation) }
    }

    pub(super) fn list(group: Group, collection: &'a Collection, filter: Option<&Filter>) -> Self {
        let query = filter.map(|filter| ("filter", filter.0.clone())).into_iter().collect();
        Self { query, ..Self::new(group, Method::GET, collection.path()) }
    }

    fn write(method: Method, path: &'a Link, body: &impl Serialize) -> Self {
        let body = serde_json::to_vec(body).expect("resources have text for keys");
        Self { body: Some(body.into()), ..Self::new(Group::Write, method, path) }
    }

    fn set(&mut self, key: &'a str, value: String) {
        self.query.retain(|(held, _)| *held != key);
        self.query.push((key, value));
    }
}

impl Compute {
    pub(super) fn new(http: Client, endpoint: &Url, credentials: Credentials, options: Options) -> Self {
        // Older files name the endpoint with `projects/` at its end.
        let endpoint = endpoint.as_str().trim_end_matches('/').trim_end_matches("/projects");
        Self {
            http,
            endpoint: format!("{endpoint}/"),
            credentials,
            token_failure: watch::Sender::default(),
            only_project: None,
            mode: options.mode,
            quota: Quota::new(options.requests_per_minute),
            calls: Semaphore::new(CALLS_AT_ONCE),
            pending: Pending::default(),
        }
    }

    /// Gets a token, and sends it nowhere.
    pub async fn log_in(&self) -> Result<(), Error> {
        self.authorization().await.map(drop)
    }

    /// The headers of the reply to a read, whatever its status. It goes without a token if there is none to be had.
    pub async fn headers(&self, link: &Link) -> Result<HeaderMap, Error> {
        self.check_project(link)?;
        let token = self.credentials.headers().await.unwrap_or_default();
        Ok(self
            .http
            .get(format!("{}{link}", self.endpoint))
            .headers(token)
            .send()
            .await
            .map_err(Error::unanswered)?
            .headers()
            .clone())
    }

    /// A client for a tenant, which refuses every call outside `project` before a token is fetched.
    pub(super) fn confined_to(self, project: &str) -> Self {
        Self { only_project: Some(project.into()), ..self }
    }

    fn check_project(&self, link: &Link) -> Result<(), Error> {
        let other = self.only_project.as_ref().filter(|only| *only != link.project_id());
        other.map_or(Ok(()), |only| Err(Error::new(ErrorKind::Forbidden, format!("{link} is outside project {only}"))))
    }

    pub fn token_failures(&self) -> watch::Receiver<Option<String>> {
        self.token_failure.subscribe()
    }

    async fn authorization(&self) -> Result<HeaderMap, Error> {
        let headers = self.credentials.headers().await;
        let failure = headers.as_ref().err().map(Error::to_string);
        self.token_failure.send_if_modified(|held| std::mem::replace(held, failure).is_some() != held.is_some());
        headers
    }

    /// `None` only if Compute says that there is no such resource.
    pub async fn get<T: DeserializeOwned>(&self, link: &Link) -> Result<Option<T>, Error> {
        let call = Call::new(Group::Read, Method::GET, link);
        let find = async {
            match self.call(&call, transport::json).await {
                Err(error) if error.is(ErrorKind::NotFound) => Ok(None),
                other => other.map(Some),
            }
        };
        measure(link.kind(), "get", link, Box::pin(find)).await
    }

    /// Every page, or an error.
    pub async fn list<T: DeserializeOwned>(
        &self,
        collection: &Collection,
        filter: Option<&Filter>,
    ) -> Result<Vec<T>, Error> {
        let mut items = Vec::new();
        self.scan(collection, filter, |item| items.push(item)).await.map(|()| items)
    }

    /// [`Self::list`], for a caller that keeps only a part of what is listed.
    pub async fn scan<T: DeserializeOwned>(
        &self,
        collection: &Collection,
        filter: Option<&Filter>,
        each: impl FnMut(T),
    ) -> Result<(), Error> {
        let pages = self.pages(Call::list(Group::List, collection, filter), each);
        measure(collection.path().name(), "list", collection.path(), Box::pin(pages)).await
    }

    /// [`Self::scan`], for resources so large that a full page would take too long.
    pub async fn scan_in_pages_of<T: DeserializeOwned>(
        &self,
        length: usize,
        collection: &Collection,
        each: impl FnMut(T),
    ) -> Result<(), Error> {
        let mut call = Call::list(Group::List, collection, None);
        call.set("maxResults", length.to_string());
        measure(collection.path().name(), "list", collection.path(), Box::pin(self.pages(call, each))).await
    }

    /// The instances of a group, in whatever state. `None` if there is no such group.
    pub async fn list_members(&self, group: &Link) -> Result<Option<Vec<Link>>, Error> {
        #[derive(Deserialize)]
        struct Member {
            instance: Link,
        }

        let call = Call::write(Method::POST, group, &serde_json::json!({ "instanceState": "ALL" }));
        let call = Call { group: Group::List, verb: Some("listInstances"), ..call };
        let list = async {
            let mut members = Vec::new();
            match self.pages(call, |member: Member| members.push(member.instance)).await {
                Err(error) if error.is(ErrorKind::NotFound) => Ok(None),
                other => other.map(|()| Some(members)),
            }
        };
        measure(group.kind(), "listInstances", group, Box::pin(list)).await
    }

    /// Like every write, returns once the operation is done. `resource` must hold the name that `link` ends in.
    pub async fn insert(&self, link: &Link, resource: &impl Serialize) -> Result<(), Error> {
        self.write("insert", link, Call::write(Method::POST, link.siblings().path(), resource)).await
    }

    pub async fn patch(&self, link: &Link, fields: &impl Serialize) -> Result<(), Error> {
        self.write("patch", link, Call::write(Method::PATCH, link, fields)).await
    }

    /// Replaces the whole resource.
    pub async fn update(&self, link: &Link, resource: &impl Serialize) -> Result<(), Error> {
        self.write("update", link, Call::write(Method::PUT, link, resource)).await
    }

    /// It is no error if the resource is gone already.
    pub async fn delete(&self, link: &Link) -> Result<(), Error> {
        match self.write("delete", link, Call::new(Group::Write, Method::DELETE, link)).await {
            Err(error) if error.is(ErrorKind::NotFound) => Ok(()),
            other => other,
        }
    }

    /// A custom method such as `addInstance`.
    pub async fn act(&self, link: &Link, verb: &'static str, body: &impl Serialize) -> Result<(), Error> {
        self.write(verb, link, Call { verb: Some(verb), ..Call::write(Method::POST, link, body) }).await
    }

    pub async fn update_interface(&self, instance: &Link, name: &str, fields: &impl Serialize) -> Result<(), Error> {
        let (verb, query) = ("updateNetworkInterface", vec![("networkInterface", name.to_owned())]);
        self.write(verb, instance, Call { verb: Some(verb), query, ..Call::write(Method::PATCH, instance, fields) })
            .await
    }

    async fn write(&self, method: &str, link: &Link, mut call: Call<'_>) -> Result<(), Error> {
        if self.mode == Mode::DryRun || crate::runtime::read_only::is_on() {
            return Err(Error::new(ErrorKind::Other, "a dry run makes no changes"));
        }
        let attempts = async {
            let mut retries = Retries::new();
            loop {
                // Under one ID a request that is sent again does nothing twice. A failed operation needs a new one.
                call.set("requestId", uuid::Uuid::new_v4().to_string());
                let operation: Operation = self.call(&call, transport::json).await?;
                let Some(failure) = self.finish(link, operation).await? else { return Ok(()) };
                sleep(retries.after(&failure).ok_or(failure)?).await;
            }
        };
        measure(link.kind(), method, link, Box::pin(attempts)).await
    }

    pub(super) async fn pages<T: DeserializeOwned>(
        &self,
        mut call: Call<'_>,
        mut each: impl FnMut(T),
    ) -> Result<(), Error> {
        for _ in 0..MAX_PAGES {
            let (items, next) = self.call(&call, read_page).await?;
            items.into_iter().for_each(&mut each);
            if next.is_empty() {
                return Ok(());
            }
            call.set("pageToken", next);
        }
        Err(Error::new(ErrorKind::Other, format!("the listing has more than {MAX_PAGES} pages")))
    }

    pub(super) async fn call<T, Reading: Future<Output = Result<T, Error>>>(
        &self,
        call: &Call<'_>,
        read: impl Fn(Response) -> Reading,
    ) -> Result<T, Error> {
        if !call.path.is_requestable() {
            return Err(Error::new(ErrorKind::Invalid, format!("{} cannot name a resource", call.path)));
        }
        self.check_project(call.path)?;
        let mut retries = Retries::new();
        loop {
            self.quota.admit(call.group).await;
            let turn = if call.verb == Some("wait") { None } else { self.calls.acquire().await.ok() };
            let error = match Box::pin(async { read(self.send(call).await?).await }).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            drop(turn);
            let Some(delay) = retries.after(&error) else { return Err(error) };
            debug!(path = %call.path, %error, ?delay, "retrying a Compute call");
            if error.is(ErrorKind::RateLimited) {
                self.quota.pause(call.group, delay);
            }
            sleep(delay).await;
        }
    }

    async fn send(&self, call: &Call<'_>) -> Result<Response, Error> {
        let Call { method, path, verb, query, body, .. } = call;
        let url = format!("{}{path}{}", self.endpoint, verb.map(|verb| format!("/{verb}")).unwrap_or_default());
        let headers = self.authorization().await?;
        let request = self.http.request(method.clone(), url).headers(headers.clone());
        let request = request.query(&[("alt", "json"), ("prettyPrint", "false")]).query(query);
        let request = match body {
            Some(body) => request.header(CONTENT_TYPE, "application/json").body(body.clone()),
            // Google answers 411 to a POST of no stated length.
            None if method == Method::POST => request.header(http::header::CONTENT_LENGTH, 0),
            None => request,
        };
        let outcome =
            transport::send(request.timeout(if *verb == Some("wait") { WAIT_TIMEOUT } else { TIMEOUT })).await;
        trace!(%method, %path, verb, failure = ?outcome.as_ref().err().map(Error::kind), "Compute call");
        if outcome.as_ref().is_err_and(|error| error.is(ErrorKind::Unauthenticated)) {
            self.credentials.discard(&headers).await;
        }
        outcome
    }
}

/// Parses item by item as the bytes arrive: a page of instances can be tens of megabytes of metadata.
async fn read_page<T: DeserializeOwned>(mut response: Response) -> Result<(Vec<T>, String), Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Envelope {
        #[serde(default)]
        next_page_token: String,
    }

    let (mut splitter, mut items) = (ListItems::default(), Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(Error::unanswered)? {
        splitter.feed(&chunk, |item| items.push(transport::parse(item)));
        transport::check_size(splitter.buffered())?;
    }
    let Envelope { next_page_token } = transport::parse(&splitter.envelope)?;
    Ok((items.into_iter().collect::<Result<_, _>>()?, next_page_token))
}
