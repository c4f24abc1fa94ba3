//! Reads a Service's annotations by the table, which also yields the cloud's parameters and the reference page.

mod form;
mod page;
mod table;

use std::collections::BTreeMap;

use anyhow::{Error, Result, anyhow};
use serde_json::Value;

use self::form::Form;
pub use self::{page::reference_page, table::*};
use super::Kind;
use crate::cloud::service::Service;

const DOMAIN: &str = "service.beta.kubernetes.io/";
const PREFIX: &str = "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-";
const OLDER_PREFIX: &str = "service.beta.kubernetes.io/alicloud-loadbalancer-";

/// By the API's name: text, a number, a switch, or a list of texts.
pub type Parameters = BTreeMap<&'static str, Value>;

#[derive(Debug)]
pub struct Annotation {
    /// Without the prefix, unless it has one of its own.
    name: &'static str,
    about: &'static str,
    uses: &'static [Use],
}

/// What one kind of load balancer does with an annotation.
#[derive(Debug)]
struct Use {
    kind: Kind,
    form: Form,
    /// Where it is sent. Empty if it only steers the controller.
    places: &'static [Place],
    parameter: &'static str,
    /// Sent on creation only.
    default: Option<&'static str>,
    /// It means nothing unless this one is `on`.
    switch: Option<&'static Annotation>,
}

/// A resource, or a part of one, that takes parameters.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Place {
    Clb,
    TcpListener,
    UdpListener,
    HttpListener,
    HttpsListener,
    Nlb,
    NlbListener,
    /// Beside those of any NLB listener.
    TcpSslListener,
    /// The fields of `ProxyProtocolV2Config`.
    NlbProxyProtocol,
    NlbGroup,
    /// The fields of `HealthCheckConfig`.
    NlbHealthCheck,
}

impl Annotation {
    pub fn key(&self) -> String {
        if self.name.starts_with(DOMAIN) { self.name.into() } else { format!("{PREFIX}{}", self.name) }
    }

    /// For the few that the older prefix never had.
    pub fn modern_value<'a>(&self, service: &'a Service) -> Option<&'a str> {
        service.annotation(&self.key())
    }

    /// The key as the Service spells it, and the value. An empty value under the newer prefix still wins.
    fn entry<'a>(&self, service: &'a Service) -> Option<(&'a str, &'a str)> {
        let under = |key: String| service.annotations.get_key_value(&key);
        let (key, value) = under(self.key()).or_else(|| under(format!("{OLDER_PREFIX}{}", self.name)))?;
        Some((key, value))
    }

    fn use_by(&self, kind: Kind) -> Option<&Use> {
        self.uses.iter().find(|used| used.kind == kind)
    }
}

impl Place {
    fn uses(self) -> impl Iterator<Item = (&'static Annotation, &'static Use)> {
        let all = ALL.iter().flat_map(|annotation| annotation.uses.iter().map(move |used| (*annotation, used)));
        all.filter(move |(_, used)| used.places.contains(&self))
    }

    /// Every parameter that an annotation can set here.
    pub fn parameters(self) -> impl Iterator<Item = &'static str> {
        self.uses().map(|(_, used)| used.parameter)
    }

    pub fn annotation_for(self, parameter: &str) -> Option<&'static Annotation> {
        self.uses().find(|(_, used)| used.parameter == parameter).map(|(annotation, _)| annotation)
    }
}

pub fn is_eni(service: &Service, by_default: bool) -> bool {
    BACKEND_TYPE.modern_value(service).filter(|named| !named.is_empty()).map_or(by_default, |named| named == "eni")
}

#[derive(Clone, Copy)]
pub struct Annotations<'a> {
    service: &'a Service,
    kind: Kind,
}

impl<'a> Annotations<'a> {
    pub fn new(service: &'a Service, kind: Kind) -> Self {
        Self { service, kind }
    }

    /// Tells an empty annotation from an absent one.
    pub fn is_present(self, annotation: &Annotation) -> bool {
        annotation.entry(self.service).is_some()
    }

    /// As written and unchecked. `None` if it is absent or empty.
    pub fn text(self, annotation: &Annotation) -> Option<&'a str> {
        annotation.entry(self.service).map(|(_, value)| value).filter(|value| !value.is_empty())
    }

    /// Checked, and in the cloud's spelling.
    pub fn value(self, annotation: &Annotation) -> Result<Option<Value>> {
        let Some((text, used)) = self.text(annotation).zip(annotation.use_by(self.kind)) else { return Ok(None) };
        used.form.read(text).map_err(|_| self.malformed(annotation))
    }

    pub fn number(self, annotation: &Annotation) -> Result<Option<i64>> {
        Ok(self.value(annotation)?.and_then(|value| value.as_i64()))
    }

    /// Whether it is the value that turns it on. Any other is off.
    pub fn is_on(self, annotation: &Annotation) -> bool {
        self.value(annotation).is_ok_and(|value| value.is_some_and(|value| value == true || value == "on"))
    }

    /// Whether it is `word`, in any letter case.
    pub fn is(self, annotation: &Annotation, word: &str) -> bool {
        self.text(annotation).is_some_and(|text| text.eq_ignore_ascii_case(word))
    }

    /// The first two fields of each entry in `a:b,c:d`.
    pub fn pairs(self, annotation: &Annotation, separator: char) -> impl Iterator<Item = Result<(&'a str, &'a str)>> {
        let pair = move |entry: &'a str| {
            let mut fields = entry.split(separator).map(str::trim);
            fields.next().zip(fields.next()).ok_or_else(|| self.malformed(annotation))
        };
        self.text(annotation).into_iter().flat_map(form::entries).map(pair)
    }

    /// What `x:80,y:443` gives to `port`. As in the Go program, a mistake after that entry does not count.
    pub fn for_port(self, annotation: &Annotation, port: u16) -> Result<Option<&'a str>> {
        let mut pairs = self.pairs(annotation, ':');
        pairs
            .find_map(|pair| pair.map(|(value, named)| (named.parse() == Ok(port)).then_some(value)).transpose())
            .transpose()
    }

    /// What an existing resource should have. What is left out stays as it is.
    pub fn parameters(self, place: Place) -> Result<Parameters> {
        let mut parameters = Parameters::new();
        for (annotation, used) in place.uses().filter(|(_, used)| self.is_live(used)) {
            parameters.extend(self.value(annotation)?.map(|value| (used.parameter, value)));
        }
        Ok(parameters)
    }

    /// What a new resource is made with: the defaults too, and on a CLB what waits for a switch to be turned on.
    pub fn initial_parameters(self, place: Place) -> Result<Parameters> {
        let mut parameters = self.parameters(place)?;
        for (annotation, used) in place.uses() {
            let waiting = self.value(annotation).ok().flatten().filter(|_| self.kind == Kind::Clb);
            if let Some(value) = waiting.or(used.default.map(Value::from)) {
                parameters.entry(used.parameter).or_insert(value);
            }
        }
        Ok(parameters)
    }

    /// Refuses a number that is none, even where no port of the Service would take it, as the Go program does.
    pub(super) fn check_numbers(self) -> Result<()> {
        let is_bad = |annotation: &&&Annotation| {
            annotation.use_by(self.kind).zip(self.text(annotation)).is_some_and(|(used, text)| {
                let is_sent = !used.places.is_empty() && (self.kind == Kind::Clb || self.is_live(used));
                is_sent && matches!(used.form, Form::Number { .. }) && text.parse::<i64>().is_err()
            })
        };
        ALL.iter().find(is_bad).map_or(Ok(()), |annotation| Err(self.malformed(annotation)))
    }

    /// Names the annotation and what it may be.
    pub fn malformed(self, annotation: &Annotation) -> Error {
        let allowed = annotation.use_by(self.kind).map(|used| used.form.to_string()).unwrap_or_default();
        self.refuse(annotation, format_args!("it must be {allowed}"))
    }

    /// Names the annotation and its value, and says what is wrong.
    pub fn refuse(self, annotation: &Annotation, problem: impl std::fmt::Display) -> Error {
        let refusal = match annotation.entry(self.service) {
            Some((key, value)) => {
                anyhow!("annotation {key} is {:?}: {problem}", &value[..value.floor_char_boundary(200)])
            }
            None => anyhow!("annotation {} is not set: {problem}", annotation.key()),
        };
        crate::cloud::service::Invalid(refusal).into()
    }

    /// Warnings, with their reasons, for what is probably a mistake although it may fail no pass.
    pub(super) fn remarks(self) -> Vec<(&'static str, String)> {
        let mut remarks = Vec::new();
        for (key, value) in &self.service.annotations {
            let own = key.strip_prefix(PREFIX).or_else(|| key.strip_prefix(OLDER_PREFIX));
            let Some(annotation) = ALL.iter().find(|known| known.name == own.unwrap_or(key)) else {
                let hint =
                    own.map(|name| format!("annotation {key} is not known: did you mean {}?", nearest(name).key()));
                remarks.extend(hint.map(|hint| ("UnknownAnnotation", hint)));
                continue;
            };
            let is_in_force = !value.is_empty() && annotation.entry(self.service).is_some_and(|(used, _)| used == key);
            match annotation.use_by(self.kind).filter(|_| is_in_force) {
                Some(used) if !used.form.is_meant(value) => {
                    remarks.push(("InvalidAnnotation", self.malformed(annotation).to_string()));
                }
                None if is_in_force => {
                    remarks
                        .push(("InvalidAnnotation", format!("annotation {key} has no effect on this {}", self.kind)));
                }
                _ => {}
            }
        }
        remarks
    }

    fn is_live(self, used: &Use) -> bool {
        used.switch.is_none_or(|switch| self.is_on(switch))
    }
}

fn nearest(name: &str) -> &'static Annotation {
    let name = name.to_ascii_lowercase();
    let likeness =
        |known: &Annotation| strsim::normalized_damerau_levenshtein(&name, known.name.trim_start_matches(DOMAIN));
    ALL.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or(&ID)
}

#[cfg(test)]
mod tests;
