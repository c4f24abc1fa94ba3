//! One write to a CLB, and how it reads in the log and in a dry run's report.

use super::live::{Balancer, Domain, GroupName, Socket, Values};
use crate::{
    cloud::alibaba::balancer::{
        Finding,
        backends::{Diff, Edit, Verb},
        tags::Tags,
    },
    plan::Change,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Modify(Modification, Values),
    Tag(Tags),
    Untag(Vec<String>),
    Delete,
    CreateGroup(String),
    /// The backends get the description.
    EditGroup {
        group: GroupRef,
        description: String,
        diff: Diff,
    },
    DeleteGroup(GroupName),
    /// It is stopped until it is started.
    CreateListener {
        socket: Socket,
        group: Option<GroupRef>,
        values: Values,
    },
    /// The cloud is sent `old` with `new` over it, since it takes some parameters only beside others.
    UpdateListener {
        socket: Socket,
        group: GroupRef,
        old: Values,
        new: Values,
    },
    StartListener {
        socket: Socket,
        is_new: bool,
    },
    DeleteListener(Socket),
    CreateDomain {
        port: u16,
        name: String,
        certificate: String,
    },
    UpdateDomain(Domain),
    DeleteDomain(Domain),
}

#[derive(Clone, Debug, PartialEq)]
pub enum GroupRef {
    Id(String),
    /// By its name: an earlier step makes it.
    New(String),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Modification {
    Name,
    DeleteProtection,
    ConsoleProtection,
    InstanceChargeType,
    Spec,
    InternetSpec,
}

impl Modification {
    /// The API's action, and the code in a dry run's report.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Name => ("SetLoadBalancerName", "SetSLBName"),
            Self::DeleteProtection => ("SetLoadBalancerDeleteProtection", "SetSLBDeleteProtection"),
            Self::ConsoleProtection => ("SetLoadBalancerModificationProtection", "SetSLBModificationProtection"),
            Self::InstanceChargeType => {
                ("ModifyLoadBalancerInstanceChargeType", "ModifyLoadBalancerInstanceChargeType")
            }
            Self::Spec => ("ModifyLoadBalancerInstanceSpec", "ModifySLBSpec"),
            Self::InternetSpec => ("ModifyLoadBalancerInternetSpec", "ModifyInternetSpec"),
        }
    }
}

impl Step {
    pub fn describe(&self, balancer: &Balancer) -> Vec<(Change, Option<Finding>)> {
        let id = balancer.id.as_str();
        let found = |code| Finding::new(code, id);
        let listener = |socket: &Socket| format!("{id}/{socket}");
        let (change, finding) = match self {
            Self::Modify(modification, new) => {
                (with_fields(Change::update("CLB", id), &balancer.attributes, new), found(modification.names().1))
            }
            Self::Tag(tags) => {
                let change = tags.iter().fold(Change::update("CLB", id), |change, (key, value)| {
                    change.adding("tag", format!("{key}={value}"))
                });
                (change, found("TagSLB"))
            }
            Self::Untag(keys) => (
                keys.iter().fold(Change::update("CLB", id), |change, key| change.removing("tag", key)),
                found("UntagSLB"),
            ),
            Self::Delete => (Change::delete("CLB", id).interrupting(), found("DeleteSLB")),
            Self::CreateGroup(name) => (Change::create("server group", name), found("CreateVgroup").about(name)),
            Self::EditGroup { group, diff, .. } => {
                return diff.edits().map(|edit| describe_edit(id, group, edit)).collect();
            }
            Self::DeleteGroup(group) => {
                (Change::delete("server group", &group.name), found("DeleteVgroup").about(&group.id))
            }
            Self::CreateListener { socket, values, .. } => {
                let change = with_fields(Change::create("listener", listener(socket)), &Values::new(), values);
                (change, found("CreateListener").about(socket.port))
            }
            Self::UpdateListener { socket, old, new, .. } => {
                let change = with_fields(Change::update("listener", listener(socket)), old, new);
                let finding = found("UpdateListener").about(socket.port).saying(&change);
                (change, finding)
            }
            Self::StartListener { socket, is_new } => {
                let change = Change::update("listener", listener(socket)).adding("Status", "running");
                return vec![(change, (!is_new).then(|| found("StartListener").about(socket.port)))];
            }
            Self::DeleteListener(socket) => (
                Change::delete("listener", listener(socket)).interrupting(),
                found("DeleteListener").about(socket.port),
            ),
            Self::CreateDomain { port, name, certificate } => (
                Change::create("domain extension", name).adding("certificate", certificate),
                found("CreateDomainExtension").about(port),
            ),
            Self::UpdateDomain(Domain { id, name, certificate }) => {
                let change = Change::update("domain extension", name).adding("certificate", certificate);
                (change, Finding::new("SetDomainExtensionAttribute", id).about(id))
            }
            Self::DeleteDomain(Domain { id, name, .. }) => {
                (Change::delete("domain extension", name), Finding::new("DeleteDomainExtension", id).about(id))
            }
        };
        vec![(change, Some(finding))]
    }
}

fn with_fields(change: Change, old: &Values, new: &Values) -> Change {
    new.iter().fold(change, |change, (name, value)| change.field(*name, old.get(name).cloned(), Some(value.clone())))
}

/// As in the Go program, weights are no finding: they follow the pods, and would fail an upgrade's check by chance.
fn describe_edit(balancer: &str, group: &GroupRef, edit: Edit<'_>) -> (Change, Option<Finding>) {
    let (GroupRef::Id(name) | GroupRef::New(name)) = group;
    let code = match (group, edit.0) {
        (GroupRef::New(_), _) | (_, Verb::Update) => None,
        (_, Verb::Add) => Some("AddVServerGroupBackendServers"),
        (_, Verb::Remove) => Some("RemoveVgroup"),
    };
    (Diff::describe(name, edit), code.map(|code| Finding::new(code, balancer).about(name)))
}
