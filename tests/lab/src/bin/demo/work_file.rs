//! The user's YAML file, checked before any cluster starts.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use lab::object::{self, items, text};
use serde_json::{Value, json};

use crate::narrator;

const API_VERSION: &str = "work.open-cluster-management.io/v1";
const DEFAULT_CLUSTER: &str = "cluster1";
/// A namespace's 63 characters, less the suffixes that the lab adds to a cluster's name.
const LONGEST_CLUSTER_NAME: usize = 57;

#[derive(Debug)]
pub struct WorkFile {
    /// Named after the first work's namespace, so that `kubectl apply -f` takes the same file.
    pub cluster: String,
    /// Ready to create in the cluster's namespace.
    pub works: Vec<Value>,
}

pub fn sample() -> PathBuf {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the lab is in tests/lab");
    repository.join("config/samples/manifestwork.yaml")
}

impl WorkFile {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&String::from_utf8(fs::read(path)?).ok().context("it is not UTF-8 text")?);
        read().with_context(|| format!("cannot use {}", narrator::path(path)))
    }

    fn parse(yaml: &str) -> Result<Self> {
        let documents = lab::yaml::documents(yaml).context("it is not valid YAML")?;
        let documents: Vec<_> = documents.iter().flat_map(unlisted).collect();
        let first = documents.first().context("it is empty, and should hold a ManifestWork")?;
        let mut names = HashSet::new();
        for (number, document) in (1..).zip(&documents) {
            check(document, &if documents.len() == 1 { "it".to_owned() } else { format!("document {number}") })?;
            ensure!(names.insert(object::name(document)), "two ManifestWorks are named {}", object::name(document));
        }
        let cluster = Some(text(&first["metadata"]["namespace"])).filter(|name| is_cluster_name(name));
        let cluster = cluster.unwrap_or(DEFAULT_CLUSTER);
        Ok(Self { cluster: cluster.to_owned(), works: documents.iter().map(|work| fresh(work, cluster)).collect() })
    }
}

/// `kubectl get -o yaml` wraps several objects in a List.
fn unlisted(document: &Value) -> &[Value] {
    if document["kind"] == "List" { items(&document["items"]) } else { std::slice::from_ref(document) }
}

fn check(document: &Value, subject: &str) -> Result<()> {
    match text(&document["kind"]) {
        "ManifestWork" => {}
        "" => bail!("{subject} is not a ManifestWork: it has no kind"),
        kind => bail!(
            "{subject} is of kind {kind}, not ManifestWork. To deliver it, list it under a ManifestWork's \
             spec.workload.manifests, as config/samples/manifestwork.yaml does"
        ),
    }
    ensure!(document["apiVersion"] == API_VERSION, "{subject} needs apiVersion: {API_VERSION}");
    ensure!(!object::name(document).is_empty(), "{subject} has no metadata.name");
    ensure!(!manifests(document).is_empty(), "{subject} lists nothing under spec.workload.manifests");
    Ok(())
}

pub fn manifests(work: &Value) -> &[Value] {
    items(&work["spec"]["workload"]["manifests"])
}

/// False for placeholders such as `<cluster name>`, which the examples of Open Cluster Management use.
fn is_cluster_name(name: &str) -> bool {
    (1..=LONGEST_CLUSTER_NAME).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && name.trim_matches('-') == name
}

/// Without what another hub added to a work that was exported from it.
fn fresh(work: &Value, cluster: &str) -> Value {
    let metadata = json!({
        "name": object::name(work),
        "namespace": cluster,
        "labels": work["metadata"]["labels"],
        "annotations": work["metadata"]["annotations"],
    });
    json!({"apiVersion": API_VERSION, "kind": "ManifestWork", "metadata": metadata, "spec": work["spec"]})
}

#[cfg(test)]
mod tests {
    use super::*;

    fn work(metadata: &str) -> String {
        let spec = "{workload: {manifests: [{apiVersion: v1, kind: Namespace, metadata: {name: apps}}]}}";
        format!("apiVersion: {API_VERSION}\nkind: ManifestWork\nmetadata: {metadata}\nspec: {spec}\n")
    }

    #[test]
    fn the_sample_is_one_work() {
        let file = WorkFile::read(&sample()).unwrap();
        assert_eq!((file.cluster.as_str(), file.works.len()), ("cluster1", 1));
    }

    #[test]
    fn every_work_of_a_windows_file_goes_to_the_first_ones_cluster() {
        let (first, second) = (work("{name: a, namespace: edge-7}"), work("{name: b, namespace: other}"));
        let yaml = format!("\u{feff}# mine\n---\n{first}---\n# nothing\n---\n{second}").replace('\n', "\r\n");
        let file = WorkFile::parse(&yaml).unwrap();
        assert_eq!(file.cluster, "edge-7");
        assert_eq!(file.works.iter().map(|work| &work["metadata"]["namespace"]).collect::<Vec<_>>(), ["edge-7"; 2]);
    }

    #[test]
    fn a_namespace_that_cannot_name_a_cluster_gives_way() {
        for namespace in ["null", "'<cluster name>'", "'${CLUSTER}'", "a-", &"a".repeat(63)] {
            let file = WorkFile::parse(&work(&format!("{{name: a, namespace: {namespace}}}"))).unwrap();
            assert_eq!(file.cluster, DEFAULT_CLUSTER, "{namespace}");
        }
    }

    #[test]
    fn an_exported_list_loses_what_its_hub_added() {
        let exported = work("{name: a, uid: u, resourceVersion: '7', finalizers: [f], labels: {team: blue}}");
        let list = json!({"kind": "List", "items": lab::yaml::documents(&exported).unwrap()});
        assert_eq!(
            WorkFile::parse(&list.to_string()).unwrap().works[0]["metadata"],
            json!({"name": "a", "namespace": "cluster1", "labels": {"team": "blue"}, "annotations": null})
        );
    }

    #[test]
    fn anything_else_is_refused_with_the_reason() {
        let good = work("{name: a}");
        for (yaml, reason) in [
            ("# nothing\n".to_owned(), "it is empty"),
            ("a: [".to_owned(), "it is not valid YAML"),
            ("some words".to_owned(), "it is not a ManifestWork"),
            (format!("{good}---\nkind: Secret"), "document 2 is of kind Secret"),
            (good.replace("io/v1", "io/v2"), "it needs apiVersion"),
            (work("{generateName: a-}"), "it has no metadata.name"),
            (good.replace("manifests", "manifest"), "it lists nothing"),
            (format!("{good}---\n{good}"), "two ManifestWorks are named a"),
        ] {
            let error = WorkFile::parse(&yaml).unwrap_err().to_string();
            assert!(error.starts_with(reason), "{error}");
        }
    }
}
