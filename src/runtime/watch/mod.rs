//! Lists a collection and then follows it, for ever, handing each object over as raw JSON.

mod framing;

use std::{borrow::Cow, convert::Infallible, time::Duration};

use http::StatusCode;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;
use tracing::{debug, info, warn};

use self::framing::Lines;
pub use self::framing::ListItems;
use super::{
    backoff::Backoff,
    client::{Client, Error, MAX_OBJECT_BYTES, Path, rehearsal},
    read_only,
};

const PAGE_SIZE: &str = "500";

pub enum Event<'a> {
    /// A full listing begins. Until `Listed`, nothing follows from an object's absence.
    Listing,
    Present(Item<'a>),
    Deleted(Item<'a>),
    /// Every object that existed at this version has been reported since `Listing`.
    Listed(Version),
    /// Changes are arriving.
    Live,
    /// Changes are not arriving, until the next `Live`.
    Stalled(&'a Error),
}

pub struct Item<'a> {
    pub namespace: Cow<'a, str>,
    pub name: Cow<'a, str>,
    pub version: Version,
    pub json: &'a [u8],
    resource_version: Cow<'a, str>,
}

impl<'a> Item<'a> {
    pub fn parse(json: &'a [u8]) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Head<'a> {
            #[serde(borrow)]
            metadata: Identity<'a>,
        }
        #[derive(Deserialize)]
        struct Identity<'a> {
            #[serde(borrow, default)]
            namespace: Cow<'a, str>,
            #[serde(borrow, default)]
            name: Cow<'a, str>,
            #[serde(borrow, default, rename = "resourceVersion")]
            resource_version: Cow<'a, str>,
        }
        let head: Head = serde_json::from_slice(json).map_err(|error| Error::unreadable::<Self>(&error))?;
        let Identity { namespace, name, resource_version } = head.metadata;
        Ok(Self { namespace, name, version: Version::parse(&resource_version), json, resource_version })
    }
}

/// Orders the reply to a write against the events of a watch on the same resource. Every resource that
/// etcd backs has integer versions. Others compare as unknown, and the later arrival wins.
#[derive(Clone, Copy, Debug, Default)]
pub struct Version(Option<u64>);

impl Version {
    pub fn parse(resource_version: &str) -> Self {
        Self(resource_version.parse().ok())
    }

    pub fn is_after(self, other: Self) -> bool {
        matches!((self.0, other.0), (Some(this), Some(other)) if this > other)
    }

    /// Whether whoever has seen this version has nothing to learn from `other`.
    pub fn covers(self, other: Self) -> bool {
        matches!((self.0, other.0), (Some(this), Some(other)) if this >= other)
    }
}

pub struct Watch {
    client: Client,
    collection: Path,
    longest_pause: Duration,
}

impl Watch {
    pub fn new(client: &Client, collection: Path) -> Self {
        Self { client: client.clone(), collection, longest_pause: Duration::from_secs(15) }
    }

    /// Sets the longest wait between attempts while the server refuses or is away.
    pub fn retry_within(self, longest_pause: Duration) -> Self {
        Self { longest_pause, ..self }
    }

    /// A command that only looks needs one view of things, and no right to watch. There it lists once and stands still.
    pub async fn run(self, sink: &mut (dyn FnMut(Event<'_>) + Send)) -> Infallible {
        if read_only::is_on() {
            match self.list(sink).await {
                Ok(_) => sink(Event::Live),
                Err(error) => sink(Event::Stalled(&error)),
            }
            return std::future::pending().await;
        }
        let mut backoff = Backoff::new(Duration::from_millis(250), self.longest_pause);
        let mut position = None;
        let mut stalled = false;
        loop {
            let started = Instant::now();
            let outcome = self.follow(&mut position, &mut stalled, sink).await;
            match &outcome {
                Ok(()) => {}
                Err(error) if is_too_old(error) => position = None,
                Err(error) => {
                    if std::mem::replace(&mut stalled, true) {
                        debug!(collection = %self.collection, %error, "still cannot watch");
                    } else {
                        warn!(collection = %self.collection, %error, "cannot watch; retrying");
                    }
                    // The server may come back with a restored etcd, in which our position means nothing.
                    position = None;
                    sink(Event::Stalled(error));
                }
            }
            if !stalled && started.elapsed() >= Duration::from_secs(1) {
                backoff.reset();
            } else {
                backoff.wait().await;
            }
        }
    }

    /// Lists the collection page by page, and does not follow it.
    pub async fn list_once(&self, each: &mut (dyn FnMut(&[u8]) + Send)) -> Result<(), Error> {
        let mut sink = |event: Event<'_>| {
            if let Event::Present(item) = event {
                rehearsal::listed(&self.client, &self.collection, &item, each);
            }
        };
        rehearsal::reading(&self.client, &self.collection, Box::pin(self.list(&mut sink))).await.map(drop)
    }

    /// Runs one watch request from `position`, listing first if there is none.
    async fn follow(
        &self,
        position: &mut Option<String>,
        stalled: &mut bool,
        sink: &mut (dyn FnMut(Event<'_>) + Send),
    ) -> Result<(), Error> {
        let position = match position {
            Some(position) => position,
            None => position.insert(self.list(sink).await?),
        };
        let path = (self.collection.clone())
            .query("watch", "true")
            .query("allowWatchBookmarks", "true")
            .query("resourceVersion", position)
            .query("timeoutSeconds", &fastrand::u32(300..600).to_string());
        let mut body = self.client.watch(&path).await?;
        if std::mem::take(stalled) {
            info!(collection = %self.collection, "watching again");
        }
        sink(Event::Live);
        let mut lines = Lines::default();
        while let Some(chunk) = body.next().await? {
            lines.feed(&chunk, |line| dispatch(line, position, sink))?;
            if lines.buffered() > MAX_OBJECT_BYTES {
                return Err(body.too_large());
            }
        }
        Ok(())
    }

    async fn list(&self, sink: &mut (dyn FnMut(Event<'_>) + Send)) -> Result<String, Error> {
        // Both fields are required: a reply that lacks them must not pass for an empty list.
        #[derive(Deserialize)]
        struct Envelope {
            metadata: Page,
            #[serde(rename = "items")]
            _items: serde_json::Value,
        }
        #[derive(Deserialize)]
        struct Page {
            #[serde(default, rename = "resourceVersion")]
            resource_version: String,
            #[serde(default, rename = "continue")]
            next: String,
        }

        sink(Event::Listing);
        let first = self.collection.clone().query("limit", PAGE_SIZE);
        let mut path = first.clone();
        loop {
            let mut body = self.client.list(&path).await?;
            let (mut items, mut unreadable) = (ListItems::default(), None);
            while let Some(chunk) = body.next().await? {
                items.feed(&chunk, |json| match Item::parse(json) {
                    Ok(item) => sink(Event::Present(item)),
                    Err(error) => unreadable = Some(error),
                });
                if items.buffered() > MAX_OBJECT_BYTES {
                    return Err(body.too_large());
                }
            }
            unreadable.map_or(Ok(()), Err)?;
            let Envelope { metadata: page, .. } =
                serde_json::from_slice(&items.envelope).map_err(|error| Error::unreadable::<Envelope>(&error))?;
            if page.next.is_empty() {
                sink(Event::Listed(Version::parse(&page.resource_version)));
                return Ok(page.resource_version);
            }
            path = first.clone().query("continue", &page.next);
        }
    }
}

fn dispatch(line: &[u8], position: &mut String, sink: &mut (dyn FnMut(Event<'_>) + Send)) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Change<'a> {
        #[serde(rename = "type")]
        kind: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    if line.trim_ascii().is_empty() {
        return Ok(());
    }
    let change: Change = serde_json::from_slice(line).map_err(|error| Error::unreadable::<Change>(&error))?;
    let json = change.object.get().as_bytes();
    if change.kind == "ERROR" {
        return Err(Error::refusal(StatusCode::INTERNAL_SERVER_ERROR, json));
    }
    let item = Item::parse(json)?;
    item.resource_version.as_ref().clone_into(position);
    match change.kind {
        "ADDED" | "MODIFIED" => sink(Event::Present(item)),
        "DELETED" => sink(Event::Deleted(item)),
        _ => {}
    }
    Ok(())
}

fn is_too_old(error: &Error) -> bool {
    error.code() == Some(StatusCode::GONE)
}
