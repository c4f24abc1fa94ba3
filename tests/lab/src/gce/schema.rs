//! The part of the Compute API that the simulator serves. `make conformance` holds it against Google's discovery
//! document.

use serde_json::{Map, Value};

use super::errors::{Outcome, invalid};
use super::link::{Path, ROOT, link, resolve};
use crate::cloud::Refusal;

pub struct Collection {
    /// As the discovery document names it.
    pub id: &'static str,
    /// `global`, `regions` or `zones`. Empty for what lies directly under a project.
    pub level: &'static str,
    /// As URLs name it.
    pub kind: &'static str,
    pub schema: &'static str,
    methods: &'static str,
}

impl Collection {
    pub fn methods(&self) -> impl Iterator<Item = &'static str> {
        self.methods.split(' ')
    }
}

const fn collection(
    id: &'static str,
    level: &'static str,
    kind: &'static str,
    schema: &'static str,
    methods: &'static str,
) -> Collection {
    Collection { id, level, kind, schema, methods }
}

#[rustfmt::skip]
pub const COLLECTIONS: [Collection; 18] = [
    collection("projects", "", "projects", "Project", "get"),
    collection("regions", "", "regions", "Region", "get list"),
    collection("zones", "", "zones", "Zone", "get list"),
    collection("networks", "global", "networks", "Network", "get list"),
    collection("subnetworks", "regions", "subnetworks", "Subnetwork", "get list aggregatedList"),
    collection("instances", "zones", "instances", "Instance", "get list aggregatedList updateNetworkInterface"),
    collection("routes", "global", "routes", "Route", "get list insert delete"),
    collection("firewalls", "global", "firewalls", "Firewall", "get list insert delete patch update"),
    collection("httpHealthChecks", "global", "httpHealthChecks", "HttpHealthCheck", "get list insert delete patch update"),
    collection("healthChecks", "global", "healthChecks", "HealthCheck", "get list insert delete patch update"),
    collection("addresses", "regions", "addresses", "Address", "get list aggregatedList insert delete"),
    collection("forwardingRules", "regions", "forwardingRules", "ForwardingRule", "get list aggregatedList insert delete"),
    collection("targetPools", "regions", "targetPools", "TargetPool",
        "get list aggregatedList insert delete addInstance removeInstance addHealthCheck removeHealthCheck"),
    collection("regionBackendServices", "regions", "backendServices", "BackendService", "get list insert delete patch update"),
    collection("instanceGroups", "zones", "instanceGroups", "InstanceGroup",
        "get list aggregatedList insert delete addInstances removeInstances listInstances setNamedPorts"),
    collection("globalOperations", "global", "operations", "Operation", "get list wait"),
    collection("regionOperations", "regions", "operations", "Operation", "get list wait"),
    collection("zoneOperations", "zones", "operations", "Operation", "get list wait"),
];

/// The fields of each request body, as `name:type`. See [`Type`] for the types.
pub const SCHEMAS: [(&str, &str); 27] = [
    (
        "Address",
        "address:text addressType:EXTERNAL|INTERNAL description:text ipVersion:IPV4|IPV6 labels:any \
        labelFingerprint:output name:text network:@networks networkTier:PREMIUM|STANDARD \
        purpose:GCE_ENDPOINT|SHARED_LOADBALANCER_VIP region:output status:output subnetwork:@subnetworks users:output",
    ),
    (
        "ForwardingRule",
        "IPAddress:text IPProtocol:TCP|UDP|SCTP|L3_DEFAULT allPorts:bool allowGlobalAccess:bool \
        backendService:@backendServices description:text fingerprint:output ipVersion:IPV4|IPV6 labels:any \
        labelFingerprint:output loadBalancingScheme:EXTERNAL|INTERNAL name:text network:@networks \
        networkTier:PREMIUM|STANDARD portRange:text ports:[text] region:output serviceLabel:text \
        subnetwork:@subnetworks target:@targetPools",
    ),
    (
        "TargetPool",
        "backupPool:@targetPools description:text failoverRatio:any healthChecks:[@httpHealthChecks] \
        instances:[@instances] name:text region:output securityPolicy:text sessionAffinity:NONE|CLIENT_IP|CLIENT_IP_PROTO",
    ),
    (
        "HttpHealthCheck",
        "checkIntervalSec:int description:text healthyThreshold:int host:text name:text port:int \
        requestPath:text timeoutSec:int unhealthyThreshold:int",
    ),
    (
        "HealthCheck",
        "checkIntervalSec:int description:text healthyThreshold:int httpHealthCheck:HTTPHealthCheck \
        logConfig:any name:text tcpHealthCheck:any timeoutSec:int type:HTTP|TCP unhealthyThreshold:int",
    ),
    (
        "HTTPHealthCheck",
        "host:text port:int portName:text portSpecification:USE_FIXED_PORT|USE_SERVING_PORT \
        proxyHeader:NONE|PROXY_V1 requestPath:text response:text",
    ),
    (
        "BackendService",
        "backends:[Backend] connectionDraining:ConnectionDraining connectionTrackingPolicy:any \
        description:text failoverPolicy:any fingerprint:text healthChecks:[@healthChecks] \
        loadBalancingScheme:EXTERNAL|INTERNAL logConfig:any name:text network:@networks protocol:TCP|UDP|UNSPECIFIED \
        region:output sessionAffinity:NONE|CLIENT_IP|CLIENT_IP_PROTO|CLIENT_IP_PORT_PROTO subsetting:any timeoutSec:int \
        usedBy:output",
    ),
    ("Backend", "balancingMode:CONNECTION|RATE|UTILIZATION description:text failover:bool group:@instanceGroups"),
    ("ConnectionDraining", "drainingTimeoutSec:int"),
    (
        "Firewall",
        "allowed:[Firewall.allowed] denied:[Firewall.denied] description:text destinationRanges:[text] \
        direction:INGRESS|EGRESS disabled:bool logConfig:any name:text network:@networks priority:int \
        sourceRanges:[text] sourceServiceAccounts:[text] sourceTags:[text] targetServiceAccounts:[text] targetTags:[text]",
    ),
    ("Firewall.allowed", "IPProtocol:text ports:[text]"),
    ("Firewall.denied", "IPProtocol:text ports:[text]"),
    (
        "Route",
        "description:text destRange:text name:text network:@networks nextHopGateway:text \
        nextHopInstance:@instances nextHopIp:text priority:int tags:[text] warnings:output",
    ),
    (
        "InstanceGroup",
        "description:text fingerprint:output name:text namedPorts:[NamedPort] network:@networks \
        size:output subnetwork:output zone:output",
    ),
    ("NamedPort", "name:text port:int"),
    ("InstanceReference", "instance:@instances"),
    ("HealthCheckReference", "healthCheck:@httpHealthChecks"),
    ("TargetPoolsAddInstanceRequest", "instances:[InstanceReference]"),
    ("TargetPoolsRemoveInstanceRequest", "instances:[InstanceReference]"),
    ("TargetPoolsAddHealthCheckRequest", "healthChecks:[HealthCheckReference]"),
    ("TargetPoolsRemoveHealthCheckRequest", "healthChecks:[HealthCheckReference]"),
    ("InstanceGroupsAddInstancesRequest", "instances:[InstanceReference]"),
    ("InstanceGroupsRemoveInstancesRequest", "instances:[InstanceReference]"),
    ("InstanceGroupsListInstancesRequest", "instanceState:ALL|RUNNING"),
    ("InstanceGroupsSetNamedPortsRequest", "fingerprint:text namedPorts:[NamedPort]"),
    (
        "NetworkInterface",
        "accessConfigs:any aliasIpRanges:[AliasIpRange] fingerprint:text ipv6AccessConfigs:any \
        ipv6AccessType:output ipv6Address:text name:text network:@networks networkIP:text \
        stackType:IPV4_ONLY|IPV4_IPV6 subnetwork:@subnetworks",
    ),
    ("AliasIpRange", "ipCidrRange:text subnetworkRangeName:text"),
];

/// The server sets these on every resource, and ignores them in a request.
const OUTPUT: [&str; 4] = ["kind", "id", "selfLink", "creationTimestamp"];

/// Query parameters that every method takes.
pub const COMMON_PARAMETERS: [&str; 5] = ["alt", "prettyPrint", "fields", "quotaUser", "$.xgafv"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type<'a> {
    Text,
    Int,
    Bool,
    /// Stored as it comes.
    Any,
    /// Ignored in a request.
    Output,
    /// `@kind`: a link to a resource of that kind.
    Link(&'a str),
    /// `A|B`
    OneOf(&'a str),
    /// `[type]`
    List(&'a str),
    /// The name of another schema.
    Object(&'a str),
}

impl<'a> Type<'a> {
    pub fn parse(spelling: &'a str) -> Self {
        match spelling {
            "text" => Self::Text,
            "int" => Self::Int,
            "bool" => Self::Bool,
            "any" => Self::Any,
            "output" => Self::Output,
            _ if spelling.starts_with('@') => Self::Link(&spelling[1..]),
            _ if spelling.starts_with('[') => Self::List(spelling.trim_matches(['[', ']'])),
            _ if spelling.contains('|') => Self::OneOf(spelling),
            _ => Self::Object(spelling),
        }
    }
}

pub fn fields(schema: &str) -> impl Iterator<Item = (&'static str, Type<'static>)> {
    let fields = SCHEMAS.iter().find(|(name, _)| *name == schema).map_or("", |(_, fields)| fields);
    fields.split(' ').filter_map(|field| field.split_once(':')).map(|(name, spelling)| (name, Type::parse(spelling)))
}

pub fn http_method(method: &str) -> &'static str {
    match method {
        "get" | "list" | "aggregatedList" => "GET",
        "delete" => "DELETE",
        "update" => "PUT",
        "patch" | "updateNetworkInterface" => "PATCH",
        _ => "POST",
    }
}

pub fn is_mutating(method: &str) -> bool {
    !matches!(method, "get" | "list" | "aggregatedList" | "listInstances" | "wait")
}

/// The query parameters of a method, besides [`COMMON_PARAMETERS`].
pub fn parameters(method: &str) -> &'static [&'static str] {
    match method {
        "get" | "wait" => &[],
        "list" => &["filter", "maxResults", "pageToken", "orderBy", "returnPartialSuccess"],
        "aggregatedList" => {
            &["filter", "maxResults", "pageToken", "orderBy", "returnPartialSuccess", "includeAllScopes"]
        }
        "listInstances" => &["filter", "maxResults", "pageToken", "returnPartialSuccess"],
        "updateNetworkInterface" => &["requestId", "networkInterface"],
        _ => &["requestId"],
    }
}

/// The schema of a method's body, if it has one.
pub fn request(collection: &Collection, method: &str) -> Option<String> {
    match method {
        "get" | "list" | "aggregatedList" | "delete" | "wait" => None,
        "insert" | "update" | "patch" => Some(collection.schema.to_owned()),
        "updateNetworkInterface" => Some("NetworkInterface".to_owned()),
        _ => Some(format!("{}s{}{}Request", collection.schema, method[..1].to_uppercase(), &method[1..])),
    }
}

pub(super) fn of_kind(kind: &str) -> Option<&'static Collection> {
    COLLECTIONS.iter().find(|collection| collection.kind == kind)
}

pub(super) fn level_of(kind: &str) -> Option<&'static str> {
    of_kind(kind).map(|collection| collection.level)
}

/// The `kind` field of its resources: `compute#targetPool`.
pub(super) fn kind_field(kind: &str) -> String {
    let schema = of_kind(kind).map_or("Resource", |collection| collection.schema);
    format!("compute#{}{}", schema[..1].to_lowercase(), &schema[1..])
}

/// Checks a request body, makes its links full and drops its output fields. A field that equals the one in `stored`
/// passes unchecked, so that a test can give a resource any field and see it carried through.
pub(super) fn read(schema: &str, body: Value, project: &str, stored: &Value) -> Outcome<Value> {
    let Value::Object(body) = body else { return Err(invalid("resource", body, "It must be an object.")) };
    let mut read = Map::new();
    for (name, value) in body {
        let kind = fields(schema).find(|(field, _)| *field == name).map(|(_, kind)| kind);
        let value = match kind {
            _ if OUTPUT.contains(&name.as_str()) => continue,
            Some(Type::Output) => continue,
            _ if !value.is_null() && stored[&name] == value => value,
            Some(kind) => read_field(&name, kind, value, project)?,
            None => {
                let message = format!("Invalid JSON payload received. Unknown name \"{name}\" at '{schema}'");
                return Err(Refusal::new(400, "invalid", message));
            }
        };
        read.insert(name, value);
    }
    Ok(read.into())
}

fn read_field(name: &str, kind: Type<'_>, value: Value, project: &str) -> Outcome<Value> {
    match (kind, value) {
        (Type::Any, value)
        | (_, value @ Value::Null)
        | (Type::Text, value @ Value::String(_))
        | (Type::Bool, value @ Value::Bool(_)) => Ok(value),
        (Type::Int, value) if value.is_i64() => Ok(value),
        (Type::OneOf(words), value) if words.split('|').any(|word| value == word) => Ok(value),
        // The reference asks for a full link in this field alone.
        (Type::Link(_), Value::String(given)) if name == "group" && !given.starts_with(ROOT) => {
            Err(invalid(name, given, "The URL is malformed."))
        }
        (Type::Link(kind), Value::String(given)) => {
            let path = resolve(project, &given);
            let fits = Path::parse(&path).is_some_and(|path| path.kind == kind && Some(path.level()) == level_of(kind));
            if fits { Ok(link(&path).into()) } else { Err(invalid(name, given, "The URL is malformed.")) }
        }
        (Type::List(item), Value::Array(items)) => {
            items.into_iter().map(|value| read_field(name, Type::parse(item), value, project)).collect()
        }
        (Type::Object(schema), value) => read(schema, value, project, &Value::Null),
        (kind, value) => Err(invalid(name, value, &format!("Expected {kind:?}."))),
    }
}
