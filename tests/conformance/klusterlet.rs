//! The operator, under the Go operator's RBAC, writes what that one was recorded writing.

use std::{collections::BTreeMap, fs};

use aws_lc_rs::digest::{SHA256, digest};
use lab::{
    ControlPlane, Onlooker, Operator, eventually,
    object::{assert_same, conditions, items, name, text},
};
use serde_json::{Value, json};

use crate::{BINARY, crds, reference};

const COLLECTIONS: [(&str, &str, &str); 11] = [
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions"),
    ("v1", "Namespace", "namespaces"),
    ("v1", "ServiceAccount", "serviceaccounts"),
    ("v1", "Secret", "secrets"),
    ("v1", "ConfigMap", "configmaps"),
    ("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles"),
    ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings"),
    ("rbac.authorization.k8s.io/v1", "Role", "roles"),
    ("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings"),
    ("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"),
    ("apps/v1", "Deployment", "deployments"),
];

macro_rules! recordings {
    ($($test:ident),*) => {$(
        #[test]
        fn $test() {
            replay(&golden(&stringify!($test).replace('_', "-")));
        }
    )*};
}

recordings!(default, singleton, singleton_options, hosted, singleton_hosted);

fn golden(name: &str) -> Value {
    serde_json::from_slice(&fs::read(reference(&format!("golden/klusterlet/{name}.json"))).unwrap()).unwrap()
}

fn replay(recording: &Value) {
    let mut operator = Operator::new(BINARY).unwrap();
    let klusterlet = name(&recording["klusterlet"]);
    operator.cluster().apply(&golden("operator-rbac"));
    items(&recording["given"]).iter().for_each(|object| drop(operator.cluster().create(object)));
    let managed = recording["managedObjects"].is_array().then(|| ControlPlane::start("managed", &[]).unwrap());
    if let Some(managed) = &managed {
        let kubeconfig = fs::read_to_string(managed.admin_kubeconfig_path()).unwrap();
        operator.put_secret(klusterlet, "external-managed-kubeconfig", &[("kubeconfig", &kubeconfig)]);
    }
    operator.args(&items(&recording["operatorFlags"]).iter().map(text).collect::<Vec<_>>()).start();
    let onlooker = Onlooker::new(operator.cluster());
    let clusters = [("objects", Some(operator.cluster())), ("managedObjects", managed.as_ref())];
    let clusters: Vec<_> = clusters.iter().filter_map(|(key, on)| on.map(|on| (*key, on, everything(on)))).collect();

    let uid = operator.cluster().create(&recording["klusterlet"])["metadata"]["uid"].take();
    for (kind, expected) in recording["status"]["conditions"].as_object().unwrap() {
        operator.wait_condition(klusterlet, kind, text(expected));
    }
    let live = operator.klusterlet(klusterlet).unwrap();
    assert_eq!(live["metadata"]["finalizers"], recording["finalizers"]);
    assert_same("the status", &summary(&live), &recording["status"]);
    for (key, cluster, before) in &clusters {
        let written = written_since(cluster, before).into_iter().map(|(id, object)| (id, as_recorded(object, &uid)));
        let expected = items(&recording[key]).iter().map(|object| (id_of(object), object.clone()));
        assert_same(key, &written.collect(), &expected.collect());
    }

    // These are the Go operator's objects, as has just been shown, so there is nothing to change.
    let flags = items(&recording["operatorFlags"]).iter().map(text);
    let role: Vec<_> = ["klusterlet"].into_iter().chain(flags).collect();
    onlooker.plan(BINARY, &role).assert_code(0);

    operator.remove_klusterlet(klusterlet);
    for (key, cluster, before) in &clusters {
        eventually(&format!("only the recorded {key} are left"), || {
            let all = everything(cluster);
            let is_going = |namespace: &str| {
                all.get(&format!("Namespace/{namespace}"))
                    .is_some_and(|found| found["status"]["phase"] == "Terminating")
            };
            let mut left = written_since(cluster, before);
            left.retain(|_, object| !is_going(text(&object["metadata"]["namespace"])) && !is_going(name(object)));
            json!(left.keys().collect::<Vec<_>>()) == recording["afterDelete"][key]
        });
    }
}

fn id_of(object: &Value) -> String {
    let parts = [text(&object["kind"]), text(&object["metadata"]["namespace"]), name(object)];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/")
}

fn everything(cluster: &ControlPlane) -> BTreeMap<String, Value> {
    let list = |(api_version, kind, plural): (&'static str, &'static str, &str)| {
        let objects = cluster.list(&format!("{}/{plural}", lab::object::api_root(api_version))).into_iter();
        objects.map(move |mut object| {
            (object["apiVersion"], object["kind"]) = (json!(api_version), json!(kind));
            (id_of(&object), object)
        })
    };
    COLLECTIONS.into_iter().flat_map(list).collect()
}

/// The API server keeps ConfigMaps of its own in `kube-system`.
fn written_since(cluster: &ControlPlane, before: &BTreeMap<String, Value>) -> BTreeMap<String, Value> {
    let is_new = |id: &String, object: &Value| before.get(id) != Some(object) && !id.starts_with("ConfigMap/kube-");
    everything(cluster).into_iter().filter(|(id, object)| is_new(id, object)).collect()
}

fn as_recorded(object: Value, uid: &Value) -> Value {
    let mut object: Value = serde_json::from_str(&object.to_string().replace(text(uid), "<klusterlet-uid>")).unwrap();
    let metadata = object["metadata"].as_object_mut().unwrap();
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
        annotations.remove("operator.open-cluster-management.io/version");
    }
    metadata
        .retain(|key, value| ["name", "namespace", "labels", "annotations"].contains(&&**key) && *value != json!({}));
    for key in ["expiration", "kubeconfig", "serviceaccount_uid", "token"] {
        object.pointer_mut(&format!("/data/{key}")).into_iter().for_each(|value| *value = json!("<varies>"));
    }
    if object["kind"] == "CustomResourceDefinition" {
        let mut spec = crds::meaning(object.clone());
        spec.sort_all_objects();
        let hash = digest(&SHA256, spec.to_string().as_bytes());
        object["specSha256"] =
            hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat().into();
        object.as_object_mut().unwrap().remove("spec");
    }
    object.as_object_mut().unwrap().remove("status");
    object
}

fn summary(klusterlet: &Value) -> Value {
    let status = &klusterlet["status"];
    let names = |list: &str| {
        let name = |entry: &Value| {
            let parts = ["group", "version", "resource", "namespace", "name"].map(|field| text(&entry[field]));
            parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/")
        };
        let mut names: Vec<_> = items(&status[list]).iter().map(name).collect();
        names.sort();
        names
    };
    let brief = |found: &Value| {
        (text(&found["type"]).to_owned(), format!("{}/{}", text(&found["status"]), text(&found["reason"])))
    };
    json!({
        "observedGeneration": status["observedGeneration"],
        "conditions": conditions(klusterlet).iter().map(brief).collect::<Value>(),
        "generations": names("generations"),
        "relatedResources": names("relatedResources"),
    })
}

#[test]
fn our_role_asks_for_nothing_that_the_go_operators_lacks() {
    let grants = |role: &Value| {
        let mut grants = Vec::new();
        for rule in items(&role["rules"]) {
            let each = |field: &str| rule[field].as_array().cloned().unwrap_or_else(|| vec![json!("any")]);
            let mut combinations = vec![String::new()];
            for field in ["verbs", "apiGroups", "resources", "resourceNames"] {
                let longer =
                    |head: &String| each(field).iter().map(|word| format!("{head} {word}")).collect::<Vec<_>>();
                combinations = combinations.iter().flat_map(longer).collect();
            }
            grants.extend(combinations);
        }
        grants
    };
    let ours = lab::yaml::documents(include_str!("../../config/klusterlet/rbac.yaml")).unwrap();
    let (ours, theirs) = (ours.iter().flat_map(grants).collect::<Vec<_>>(), grants(&golden("operator-rbac")));
    let extra: Vec<_> = ours.iter().filter(|grant| !theirs.contains(grant)).collect();
    assert!(!ours.is_empty() && extra.is_empty(), "{extra:#?}");
}
