//! Kubernetes Events. A repeat raises the count on the first one, and a flood is dropped.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use k8s_openapi::{api::events::v1 as events, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use serde::Serialize;
use serde_json::json;
use tokio::{sync::mpsc, time::Instant};
use tracing::{debug, warn};

use super::{
    client::{Client, Error, Resource},
    pod,
};

const EVENTS: Resource = Resource::of::<events::Event>();
const MAX_WAITING: usize = 256;
const MAX_REMEMBERED: usize = 1024;
/// The API server's limit.
const MAX_NOTE_BYTES: usize = 1024;
/// A repeat within this time joins the series. It is well inside the hour that the server keeps an Event.
const SERIES_WINDOW: Duration = Duration::from_mins(30);
/// After the first repeat, a series is written at most this often.
const SERIES_REFRESH: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Event {
    pub severity: Severity,
    pub reason: &'static str,
    pub regarding: Reference,
    pub note: String,
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq, Serialize)]
pub enum Severity {
    Normal,
    Warning,
}

#[derive(Clone, Debug, Default, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone)]
pub struct Recorder(mpsc::Sender<Event>);

impl Recorder {
    /// The recorder, and the task that writes its Events to `namespace`.
    pub fn new(
        client: Client,
        namespace: String,
        controller: &'static str,
    ) -> (Self, impl Future<Output = Infallible>) {
        let (sender, mut receiver) = mpsc::channel(MAX_WAITING);
        let mut writer = Writer { client, namespace, controller, series: HashMap::new() };
        let task = async move {
            while let Some(event) = receiver.recv().await {
                if let Err(error) = writer.write(&event).await {
                    warn!(reason = event.reason, %error, "cannot write an Event");
                }
            }
            std::future::pending().await
        };
        (Self(sender), task)
    }

    /// Never waits: an Event is not worth delaying the work that it describes.
    pub fn record(&self, mut event: Event) {
        event.note.truncate(event.note.floor_char_boundary(MAX_NOTE_BYTES));
        if let Err(refused) = self.0.try_send(event) {
            debug!(reason = refused.into_inner().reason, "dropped an Event");
        }
    }
}

struct Writer {
    client: Client,
    namespace: String,
    controller: &'static str,
    series: HashMap<Event, Series>,
}

struct Series {
    name: String,
    count: i32,
    written: Instant,
}

impl Writer {
    async fn write(&mut self, event: &Event) -> Result<(), Error> {
        let now = MicroTime(Timestamp::now());
        self.series.retain(|_, series| series.written.elapsed() < SERIES_WINDOW);
        if let Some(series) = self.series.get_mut(event) {
            series.count = series.count.saturating_add(1);
            if series.count > 2 && series.written.elapsed() < SERIES_REFRESH {
                return Ok(());
            }
            series.written = Instant::now();
            let patch = json!({ "series": { "count": series.count, "lastObservedTime": now } });
            match self.client.merge(&EVENTS.object(&self.namespace, &series.name), &patch).await {
                // Some roles may create Events, but not patch them.
                Err(error) if error.is_not_found() || error.is_forbidden() => {}
                other => return other.map(drop),
            }
        }

        let name = format!("{}.{:x}", name_stem(&event.regarding.name), now.0.as_nanosecond());
        let mut regarding = event.regarding.clone();
        if regarding.namespace.is_empty() {
            // The server would otherwise insist that the Event be in the `default` namespace.
            regarding.namespace.clone_from(&self.namespace);
        }
        let mut instance = format!("{}-{}", self.controller, pod::host_name());
        instance.truncate(instance.floor_char_boundary(128));
        let object = json!({
            "metadata": { "name": name },
            "eventTime": now,
            "type": event.severity,
            "reason": event.reason,
            "action": event.reason,
            "note": event.note,
            "regarding": regarding,
            "reportingController": self.controller,
            "reportingInstance": instance,
        });
        self.client.create(&EVENTS.collection(&self.namespace), &object).await?;
        if self.series.len() < MAX_REMEMBERED {
            self.series.insert(event.clone(), Series { name, count: 1, written: Instant::now() });
        }
        Ok(())
    }
}

/// An Event's name must be a DNS name, which that of a `ClusterRole`, say, need not be.
fn name_stem(name: &str) -> String {
    let plain = name.chars().take(200).map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' });
    let stem = plain.collect::<String>().trim_matches('-').to_owned();
    if stem.is_empty() { "event".into() } else { stem }
}
