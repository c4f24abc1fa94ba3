//! The agents' Deployments.

use serde_json::{Value, json};

use super::{
    arguments,
    settings::{self, Settings},
};
use crate::{
    ocm::klusterlet::{
        layout::{BOOTSTRAP_SECRET, HUB_SECRET, Part},
        object::Wanted,
    },
    runtime::patch::is_zero,
};

/// Names that a hub's Secret cannot have, since it becomes a volume beside these.
pub const OWN_VOLUMES: [&str; 5] = ["hub-kubeconfig", "tmpdir", "dot-aws", "awscli", "spoke-kubeconfig-secret"];

/// What the spec alone does not decide.
pub struct Run {
    pub part: Part,
    pub replicas: i32,
    pub cluster_name: String,
}

pub fn of(settings: &Settings<'_>, run: &Run) -> Wanted {
    let (app, container_name) = match run.part {
        Part::Whole => ("klusterlet-agent", "klusterlet-agent"),
        Part::Registration => ("klusterlet-registration-agent", "registration-controller"),
        Part::Work => ("klusterlet-manifestwork-agent", "klusterlet-manifestwork-agent"),
    };
    let (volumes, mounts): (Vec<_>, Vec<_>) = volumes(settings, run.part).into_iter().unzip();
    let probe = json!({ "httpGet": { "path": "/healthz", "port": 8443, "scheme": "HTTPS" }, "initialDelaySeconds": 2 });
    let container = json!({
        "name": container_name,
        "image": settings::image(settings.spec, run.part).1.trim(),
        "args": arguments::of(settings, run),
        "env": [{ "name": "POD_NAME", "valueFrom": { "fieldRef": { "fieldPath": "metadata.name" } } }],
        "resources": resources(settings),
        "volumeMounts": mounts,
        "livenessProbe": probe,
        "readinessProbe": probe,
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": { "drop": ["ALL"] },
            "privileged": false,
            "readOnlyRootFilesystem": true,
            "runAsNonRoot": true,
        },
    });
    let mut pod = json!({
        "serviceAccountName": settings.layout.account(run.part),
        "affinity": spread(app),
        "containers": [container],
        "volumes": volumes,
    });
    for (field, value) in optional_pod_fields(settings) {
        // A selector whose values are all empty still selects.
        if value.as_object().map_or(!is_zero(&value), |entries| !entries.is_empty()) {
            pod[field] = value;
        }
    }

    let mut labels = settings.layout.labels.clone();
    labels.insert("app".into(), app.into());
    let annotations =
        json!({ "target.workload.openshift.io/management": r#"{"effect": "PreferredDuringScheduling"}"# });
    let spec = json!({
        "replicas": run.replicas,
        "selector": { "matchLabels": { "app": app } },
        "template": { "metadata": { "labels": labels, "annotations": annotations }, "spec": pod },
    });
    settings.layout.deployment(run.part).wanted(&labels, json!({ "spec": spec }))
}

/// The Klusterlet's field behind the API server's complaint about a Deployment.
pub fn field_behind(complaint: &str) -> Option<&'static str> {
    let fields = [
        (".nodeSelector", "spec.nodePlacement.nodeSelector"),
        (".tolerations", "spec.nodePlacement.tolerations"),
        (".priorityClassName", "spec.priorityClassName"),
        (".hostAliases", "spec.hubApiServerHostAlias"),
        ("].resources", "spec.resourceRequirement.resourceRequirements"),
        (".volumeMounts", "spec.registrationConfiguration.bootstrapKubeConfigs"),
    ];
    fields.into_iter().find(|(pod_field, _)| complaint.contains(pod_field)).map(|(_, field)| field)
}

fn optional_pod_fields(settings: &Settings<'_>) -> [(&'static str, Value); 5] {
    let spec = settings.spec;
    let alias = spec.hub_api_server_host_alias.as_ref();
    let load_aws_cli = json!([{
        "name": "load-awscli",
        "image": "amazon/aws-cli:latest",
        "command": ["cp", "-vr", "/usr/local/aws-cli/v2/current/dist", "/awscli"],
        "volumeMounts": [{ "name": "awscli", "mountPath": "/awscli" }],
    }]);
    [
        ("nodeSelector", json!(spec.node_placement.node_selector)),
        ("tolerations", json!(spec.node_placement.tolerations)),
        ("priorityClassName", json!(spec.priority_class_name)),
        ("hostAliases", json!(alias.map(|alias| [json!({ "ip": alias.ip, "hostnames": [alias.hostname] })]))),
        ("initContainers", json!(settings.aws_role().map(|_| load_aws_cli))),
    ]
}

/// Each volume, with its mount.
fn volumes(settings: &Settings<'_>, part: Part) -> Vec<(Value, Value)> {
    let secret = |name: &str, secret: &str, path: &str| {
        let mount = json!({ "name": name, "mountPath": path, "readOnly": true });
        (json!({ "name": name, "secret": { "secretName": secret } }), mount)
    };
    let scratch = |name: &str, source: Value, path: &str| {
        (json!({ "name": name, "emptyDir": source }), json!({ "name": name, "mountPath": path }))
    };
    let [hub_kubeconfig, tmpdir, dot_aws, awscli, managed_kubeconfig] = OWN_VOLUMES;

    let mut volumes = match &settings.hubs {
        _ if !part.registers() => vec![secret(HUB_SECRET, HUB_SECRET, "/spoke/hub-kubeconfig")],
        None => vec![secret("bootstrap-secret", BOOTSTRAP_SECRET, "/spoke/bootstrap")],
        Some(hubs) => {
            let names = hubs.kube_config_secrets.iter().map(|hub| &hub.name);
            names.map(|name| secret(name, name, &format!("/spoke/{name}"))).collect()
        }
    };
    if part.registers() {
        volumes.push(scratch(hub_kubeconfig, json!({ "medium": "Memory" }), "/spoke/hub-kubeconfig"));
    }
    volumes.push(scratch(tmpdir, json!({}), "/tmp"));
    if settings.aws_role().is_some() {
        volumes.extend([scratch(dot_aws, json!({}), "/.aws"), scratch(awscli, json!({}), "/awscli")]);
    }
    if settings.layout.is_hosted {
        volumes.push(secret(managed_kubeconfig, part.managed_secret(), "/spoke/config"));
    }
    volumes
}

fn resources(settings: &Settings<'_>) -> Value {
    let requirement = &settings.spec.resource_requirement;
    match requirement.class.as_str() {
        "BestEffort" => json!({}),
        "ResourceRequirement" => json!(requirement.resource_requirements),
        _ => json!({ "requests": { "cpu": "2m", "memory": "16Mi" } }),
    }
}

/// Replicas prefer different zones, and then different nodes.
fn spread(app: &str) -> Value {
    let peers = json!({ "matchExpressions": [{ "key": "app", "operator": "In", "values": [app] }] });
    let terms = [(70, "failure-domain.beta.kubernetes.io/zone"), (30, "kubernetes.io/hostname")].map(
        |(weight, key)| json!({ "weight": weight, "podAffinityTerm": { "topologyKey": key, "labelSelector": peers } }),
    );
    json!({ "podAntiAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": terms } })
}
