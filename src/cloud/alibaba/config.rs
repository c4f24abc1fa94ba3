//! The file that `--cloud-config` names.

use std::path::Path;

use anyhow::{Context as _, Result};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use tracing::warn;

use super::{account::Gates, api::Key, fields::Fields};
use crate::runtime::{
    feature_gates::{FeatureGates, Gate, Stage},
    files,
};

pub const UNNAMED_CLUSTER: &str = "clusterid";

const ENDPOINT_SLICE: Gate = Gate { name: "EndpointSlice", stage: Stage::Stable, default: true };
const DUAL_STACK: Gate = Gate { name: "IPv6DualStack", stage: Stage::Alpha, default: false };
const FILTER: Gate = Gate { name: "FilterServiceOnNodeChange", stage: Stage::Alpha, default: false };
const TYPE_ANNOTATION: Gate = Gate { name: "LoadBalancerTypeAnnotation", stage: Stage::Alpha, default: false };

#[derive(PartialEq)]
pub struct Config {
    /// Still in base64, since a source that goes before this one makes them irrelevant.
    keys: Option<(String, String)>,
    pub uid: Option<String>,
    pub cluster_id: String,
    /// Without it, the metadata service is asked.
    pub place: Option<Place>,
    pub resource_group: Option<String>,
    pub route_tables: Vec<String>,
    pub defaults_to_eni: bool,
    pub forbids_public_clb: bool,
    pub service_workers: Option<i64>,
    pub node_workers: Option<i64>,
    pub gates: Gates,
}

#[derive(Debug, PartialEq)]
pub struct Place {
    pub region: Option<String>,
    pub vpc: String,
    pub vswitches: Vec<String>,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&files::read_text(path)?);
        read().with_context(|| format!("read the cloud config {}", path.display()))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let global = Fields::parse(text)?.object("Global")?;
        let place = match (global.text("vpcid")?, global.text("vswitchid")?) {
            (Some(vpc), Some(list)) => Some(Place { region: global.text("region")?, vpc, vswitches: vswitches(&list) }),
            _ => None,
        };
        let mut route_tables: Vec<_> =
            items(&global.text("routeTableIDs")?.unwrap_or_default()).map(Into::into).collect();
        route_tables.sort();
        route_tables.dedup();
        // Route changes in one VPC must go one at a time, so this one is only checked.
        global.number("routeMaxConcurrentReconciles")?;
        Ok(Self {
            keys: global.text("accessKeyID")?.zip(global.text("accessKeySecret")?),
            uid: global.text("uid")?,
            cluster_id: global.text("clusterID")?.unwrap_or_else(|| UNNAMED_CLUSTER.into()),
            place,
            resource_group: global.text("resourceGroupID")?,
            route_tables,
            defaults_to_eni: global.text("serviceBackendType")?.as_deref() == Some("eni"),
            forbids_public_clb: global.switch("disablePublicSLB")?,
            service_workers: global.number("serviceMaxConcurrentReconciles")?,
            node_workers: global.number("nodeMaxConcurrentReconciles")?,
            gates: gates(global.text("featureGates")?.as_slice()).context("featureGates")?,
        })
    }

    pub fn key(&self) -> Result<Option<Key>> {
        let decode = |name: &str, text: &str| {
            let plain = STANDARD.decode(text.split_whitespace().collect::<String>()).ok();
            let plain = plain.and_then(|bytes| String::from_utf8(bytes).ok());
            // `echo KEY | base64` encodes a line break too.
            plain
                .map(|text| text.trim().to_owned())
                .with_context(|| format!("write the cloud config's {name} in base64"))
        };
        let Some((id, secret)) = &self.keys else { return Ok(None) };
        Ok(Some(Key { id: decode("accessKeyID", id)?, secret: decode("accessKeySecret", secret)?, token: None }))
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn vswitches(list: &str) -> Vec<String> {
    let id = |entry: &str| {
        let id = entry.split_once(':').map(|(_, id)| id.trim()).filter(|id| !id.is_empty() && !id.contains(':'));
        if id.is_none() {
            warn!(entry, "skipping an entry of vswitchid: write it as zone:vswitch");
        }
        id.map(Into::into)
    };
    items(list).filter_map(id).collect()
}

fn gates(settings: &[String]) -> Result<Gates> {
    let gates = FeatureGates::parse(settings, &[ENDPOINT_SLICE, DUAL_STACK, FILTER, TYPE_ANNOTATION])?;
    Ok(Gates {
        endpoint_slices: gates.is_on(ENDPOINT_SLICE),
        dual_stack: gates.is_on(DUAL_STACK),
        filters_node_changes: gates.is_on(FILTER),
        type_annotation: gates.is_on(TYPE_ANNOTATION),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const JSON: &str =
        "{\n\t\"Global\": {\n\t\t\"clusterID\": \"c0ffee\", \"uid\": \"1234\", \"disablePublicSLB\": true,
        \"accessKeyID\": \"aWQ=\", \"accessKeySecret\": \"c2VjcmV0\", \"routeTableIDs\": \"vtb-a,vtb-b\"}}";

    #[test]
    fn a_config_reads_the_same_however_it_is_saved() {
        let yaml = "# ours\nglobal:\n  CLUSTERID: c0ffee # note\n  uid: 1234\n  DisablePublicSlb: yes\n  unknown: [1]\n  \
                    accesskeyid: 'aWQ='\n  AccessKeySecret: |\n    c2VjcmV0\n  routeTableIDS: ' vtb-b, vtb-a, '\n";
        for text in [yaml.into(), yaml.replace('\n', "\r\n"), format!("\u{feff}{JSON}"), format!("---\n{yaml}")] {
            let text = files::decode(text.as_bytes()).unwrap();
            assert!(Config::parse(&text).unwrap() == Config::parse(JSON).unwrap(), "{text}");
        }
        let key = Config::parse(JSON).unwrap().key().unwrap().unwrap();
        assert_eq!((&*key.id, &*key.secret), ("id", "secret"));
    }

    #[test]
    fn an_empty_config_has_the_defaults() {
        for text in ["", "{}", "Global:", "Global: {featureGates: 'AllBeta=false'}"] {
            let config = Config::parse(text).unwrap();
            assert_eq!((&*config.cluster_id, config.gates.endpoint_slices), ("clusterid", true), "{text}");
        }
    }

    #[test]
    fn the_place_counts_only_with_both_a_vpc_and_vswitches() {
        assert_eq!(Config::parse("Global: {region: r, vpcid: v}").unwrap().place, None);
        let place = Config::parse("Global: {vpcid: v, vswitchid: 'a:one, bare, b:two'}").unwrap().place;
        assert_eq!(place, Some(Place { region: None, vpc: "v".into(), vswitches: vec!["one".into(), "two".into()] }));
    }

    #[test]
    fn a_mistake_is_named_and_no_value_is_shown() {
        for (text, named) in [
            ("Global: {accessKeySecret: [s3cret]}", "accessKeySecret"),
            ("Global: {accessKeyID: aWQ=, accessKeySecret: s3cret!}", "accessKeySecret"),
            ("Global: {accessKeySecret: \"s3cret}", "line"),
            ("Global: s3cret", "Global"),
            ("Global: {featureGates: Nope=true}", "Nope"),
            ("Global: {nodeMaxConcurrentReconciles: many}", "nodeMaxConcurrentReconciles"),
        ] {
            let error = format!("{:#}", Config::parse(text).and_then(|config| config.key()).err().unwrap());
            assert!(error.contains(named) && !error.contains("s3cret"), "{text}: {error}");
        }
    }

    #[test]
    fn fuzz_a_config_is_read_or_refused() {
        let yaml = "Global:\n  vpcid: v\n  vswitchid: 'a:one, b:two'\n  featureGates: AllBeta=false\n  nodeMaxConcurrentReconciles: 2\n";
        crate::fuzz::texts(&[JSON, yaml], |text| drop(Config::parse(text).and_then(|config| config.key())));
    }
}
