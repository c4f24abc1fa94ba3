//! Kubernetes Events. A repeat raises the count on the first one, and a flood is dropped.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use futures::FutureExt as _;
use k8s_openapi::{
    api::{core::v1 as core, events::v1 as events},
    apimachinery::pkg::apis::meta::v1::{MicroTime, Time},
    jiff::Timestamp,
};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::Instant};
use tracing::{debug, warn};

use super::{
    client::{Client, Error, Path, Resource, rehearsal},
    digest::fingerprint,
    patch, pod,
};

/// As in client-go.
const MAX_WAITING: usize = 1000;
const MAX_REMEMBERED: usize = 1024;
/// The API server's limits.
const MAX_NOTE_BYTES: usize = 1024;
const MAX_REASON_BYTES: usize = 128;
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

/// The rest of an `events.k8s.io` Event, for a program that fills it in. The Event's own reason becomes the action.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Details {
    pub reason: String,
    pub instance: &'static str,
    pub related: Option<Reference>,
}

type Entry = (Event, Option<Box<Details>>);

#[derive(Clone)]
pub struct Recorder(mpsc::Sender<Entry>);

impl Recorder {
    /// The recorder, and the task that writes its Events to `namespace`.
    pub fn new(
        client: Client,
        namespace: String,
        controller: &'static str,
    ) -> (Self, impl Future<Output = Infallible>) {
        Self::writing(client, Form::Gathered { namespace }, controller)
    }

    /// Like [`Self::new`], but writes `core/v1` Events, each in the namespace of the object that it is about.
    pub fn core(client: Client, controller: &'static str) -> (Self, impl Future<Output = Infallible>) {
        Self::writing(client, Form::Core, controller)
    }

    /// Like [`Self::core`], but the task ends once every copy of the recorder is dropped and its Events are written.
    pub fn core_while_held(client: Client, controller: &'static str) -> (Self, impl Future<Output = ()>) {
        Self::writing_while_held(client, Form::Core, controller)
    }

    /// Like [`Self::new`], but each Event goes to the namespace of the object that it is about, which must have one.
    pub fn beside(client: Client, controller: &'static str) -> (Self, impl Future<Output = Infallible>) {
        Self::writing(client, Form::Beside, controller)
    }

    /// For a dry run.
    pub fn discarding() -> Self {
        Self(mpsc::channel(1).0)
    }

    fn writing(client: Client, form: Form, controller: &'static str) -> (Self, impl Future<Output = Infallible>) {
        let (recorder, task) = Self::writing_while_held(client, form, controller);
        (recorder, task.then(|()| std::future::pending()))
    }

    fn writing_while_held(client: Client, form: Form, controller: &'static str) -> (Self, impl Future<Output = ()>) {
        let (sender, mut receiver) = mpsc::channel::<Entry>(MAX_WAITING);
        let mut writer = Writer { client, form, controller, series: HashMap::new() };
        let task = async move {
            while let Some(entry) = receiver.recv().await {
                if let Err(error) = writer.write(&entry).await {
                    warn!(reason = entry.0.reason, %error, "cannot write an Event");
                }
            }
        };
        (Self(sender), task)
    }

    /// Never waits: an Event is not worth delaying the work that it describes.
    pub fn record(&self, event: Event) {
        self.send(event, None);
    }

    pub fn record_with(&self, event: Event, mut details: Details) {
        details.reason.truncate(details.reason.floor_char_boundary(MAX_REASON_BYTES));
        self.send(event, Some(Box::new(details)));
    }

    fn send(&self, mut event: Event, details: Option<Box<Details>>) {
        if rehearsal::is_on() {
            if event.severity == Severity::Warning {
                let reason = details.as_ref().map_or(event.reason, |details| &details.reason);
                rehearsal::warn(format!("{reason}: {}", event.note));
            }
            return;
        }
        event.note.truncate(event.note.floor_char_boundary(MAX_NOTE_BYTES));
        if let Err(refused) = self.0.try_send((event, details)) {
            debug!(reason = refused.into_inner().0.reason, "dropped an Event");
        }
    }
}

/// RBAC tells the two Event APIs apart, so each role writes what its Go program wrote.
enum Form {
    /// `events.k8s.io`, all in one namespace.
    Gathered {
        namespace: String,
    },
    /// `events.k8s.io`, each beside its object.
    Beside,
    Core,
}

struct Writer {
    client: Client,
    form: Form,
    controller: &'static str,
    /// By the fingerprint of the entry.
    series: HashMap<u64, Series>,
}

struct Series {
    name: String,
    count: i32,
    written: Instant,
}

impl Writer {
    async fn write(&mut self, entry: &Entry) -> Result<(), Error> {
        let (event, key, now) = (&entry.0, fingerprint(entry), Timestamp::now());
        let collection = self.collection(&event.regarding);
        self.series.retain(|_, series| series.written.elapsed() < SERIES_WINDOW);
        if let Some(series) = self.series.get_mut(&key) {
            series.count = series.count.saturating_add(1);
            if series.count > 2 && series.written.elapsed() < SERIES_REFRESH {
                return Ok(());
            }
            series.written = Instant::now();
            let patch = match self.form {
                Form::Core => json!({ "count": series.count, "lastTimestamp": Time(now) }),
                Form::Gathered { .. } | Form::Beside => {
                    json!({ "series": { "count": series.count, "lastObservedTime": MicroTime(now) } })
                }
            };
            match self.client.merge(&collection.clone().join(&series.name), &patch).await {
                // Some roles may create Events, but not patch them.
                Err(error) if error.is_not_found() || error.is_forbidden() => {}
                other => return other.map(drop),
            }
        }

        let name = format!("{}.{:x}", name_stem(&event.regarding.name), now.as_nanosecond());
        self.client.create(&collection, &self.object(&name, entry, now)).await?;
        if self.series.len() >= MAX_REMEMBERED
            && let Some(oldest) = self.series.values().map(|series| series.written).min()
        {
            self.series.retain(|_, series| series.written > oldest);
        }
        self.series.insert(key, Series { name, count: 1, written: Instant::now() });
        Ok(())
    }

    fn collection(&self, regarding: &Reference) -> Path {
        match &self.form {
            Form::Gathered { namespace } => Resource::of::<events::Event>().collection(namespace),
            Form::Beside => Resource::of::<events::Event>().collection(&regarding.namespace),
            Form::Core if regarding.namespace.is_empty() => Resource::of::<core::Event>().collection("default"),
            Form::Core => Resource::of::<core::Event>().collection(&regarding.namespace),
        }
    }

    fn object(&self, name: &str, (event, details): &Entry, now: Timestamp) -> Value {
        if matches!(self.form, Form::Core) {
            return json!({
                "metadata": { "name": name },
                "firstTimestamp": Time(now),
                "lastTimestamp": Time(now),
                "count": 1,
                "type": event.severity,
                "reason": event.reason,
                "message": event.note,
                "involvedObject": event.regarding,
                "source": { "component": self.controller },
                "reportingComponent": self.controller,
            });
        }
        let mut regarding = event.regarding.clone();
        if let Form::Gathered { namespace } = &self.form
            && regarding.namespace.is_empty()
        {
            // The server would otherwise insist that the Event be in the `default` namespace.
            regarding.namespace.clone_from(namespace);
        }
        let mut instance = format!("{}-{}", self.controller, pod::host_name());
        instance.truncate(instance.floor_char_boundary(128));
        let mut object = json!({
            "metadata": { "name": name },
            "eventTime": MicroTime(now),
            "type": event.severity,
            "reason": event.reason,
            "action": event.reason,
            "note": event.note,
            "regarding": regarding,
            "reportingController": self.controller,
            "reportingInstance": instance,
        });
        if let Some(Details { reason, instance, related }) = details.as_deref() {
            patch::apply(&mut object, &json!({ "reason": reason, "reportingInstance": instance, "related": related }));
        }
        object
    }
}

/// An Event's name must be a DNS name, which that of a `ClusterRole`, say, need not be.
fn name_stem(name: &str) -> String {
    let plain = name.chars().take(200).map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' });
    let stem = plain.collect::<String>().trim_matches('-').to_owned();
    if stem.is_empty() { "event".into() } else { stem }
}
