//! Network load balancers. A write starts a job, and its resource takes no other write until that has ended.

mod balancers;
mod groups;
mod listeners;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Account;
use super::paging::Paging;
use crate::alibaba::params::{Outcome, Params, not_found, refusal};

const PAGING: Paging = Paging { size_parameter: "MaxResults", default: 20, most: 100, clamps: false };
const DELETING: &str = "Deleting";
const CONFIGURING: &str = "Configuring";

#[derive(Clone, Default)]
pub struct Resources {
    pub balancers: BTreeMap<String, balancers::Nlb>,
    pub groups: BTreeMap<String, groups::Group>,
    listeners: BTreeMap<String, listeners::Listener>,
    /// The resources that a job is working on.
    busy: HashMap<String, Busy>,
}

#[derive(Clone)]
struct Busy {
    status: &'static str,
    until: Instant,
}

struct Job {
    ends: Instant,
    outcome: &'static str,
}

#[derive(Default)]
pub struct Jobs {
    all: HashMap<String, Job>,
}

impl Jobs {
    pub fn fail(&mut self, id: &str) {
        self.all.entry(id.to_owned()).and_modify(|job| job.outcome = "Failed");
    }

    fn status(&self, id: &str) -> Option<&'static str> {
        self.all.get(id).map(|job| if Instant::now() < job.ends { "Processing" } else { job.outcome })
    }
}

impl Resources {
    fn status_of(&self, id: &str, at_rest: &'static str) -> &'static str {
        self.busy.get(id).map_or(at_rest, |busy| busy.status)
    }

    /// For a write to the resource itself.
    fn ensure_idle(&self, id: &str) -> Outcome<()> {
        match self.busy.get(id) {
            None => Ok(()),
            Some(_) => Err(refusal("Conflict.Lock", format!("The lock of {id} is held by another operation."))),
        }
    }

    /// For a write that only refers to it.
    fn ensure_usable(&self, kind: &str, id: &str) -> Outcome<()> {
        match self.status_of(id, CONFIGURING) {
            CONFIGURING => Ok(()),
            status => Err(refusal(&format!("IncorrectStatus.{kind}"), format!("{id} is {status}."))),
        }
    }
}

fn find<'a, T>(resources: &'a mut BTreeMap<String, T>, kind: &str, id: &str) -> Outcome<&'a mut T> {
    resources.get_mut(id).ok_or_else(|| not_found(&format!("ResourceNotFound.{kind}"), kind))
}

impl Account {
    pub(super) fn nlb_action(&mut self, action: &str, params: &Params) -> Outcome {
        match action {
            "GetJobStatus" => {
                let status = self.jobs.status(params.required("JobId")?);
                Ok(json!({"Status": status.ok_or_else(|| not_found("ResourceNotFound.job", "JobId"))?}))
            }
            "ListAsynJobs" => {
                let ids = params.required_list("JobIds", 20)?.into_iter();
                let jobs: Vec<_> =
                    ids.filter_map(|id| Some(json!({"Id": id, "Status": self.jobs.status(id)?}))).collect();
                Ok(json!({"TotalCount": jobs.len().to_string(), "Jobs": jobs}))
            }
            _ if action.contains("Listener") => self.nlb_listener_action(action, params),
            _ if action.contains("ServerGroup") => self.nlb_group_action(action, params),
            _ => self.nlb_balancer_action(action, params),
        }
    }

    fn occupy(&mut self, resource: &str, status: &'static str, duration: Duration) -> Instant {
        let until = Instant::now() + self.lasting(duration);
        self.nlb.busy.insert(resource.to_owned(), Busy { status, until });
        until
    }

    /// Returns the reply that names the job.
    fn start_job(&mut self, resource: &str, status: &'static str) -> Value {
        let (id, ends) = (self.new_id("job"), self.occupy(resource, status, self.timing.job));
        self.jobs.all.insert(id.clone(), Job { ends, outcome: "Succeeded" });
        json!({"JobId": id})
    }

    /// What a job adds or changes shows at once, and what it removes goes only now.
    pub(super) fn finish_jobs(&mut self) {
        let (now, Resources { balancers, groups, listeners, busy }) = (Instant::now(), &mut self.nlb);
        for (id, Busy { status, .. }) in busy.extract_if(|_, busy| busy.until <= now) {
            if status == DELETING {
                balancers.remove(&id);
                groups.remove(&id);
                listeners.retain(|own, listener| *own != id && listener.balancer != id);
            } else if let Some(group) = groups.get_mut(&id) {
                group.servers.retain(|server| server.status != "Removing");
                group.servers.iter_mut().for_each(|server| server.status = "Available");
            }
        }
    }
}
