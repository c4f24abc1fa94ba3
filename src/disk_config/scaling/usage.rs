//! How full volumes are, from kubelet's summary.

use std::{collections::HashMap, time::Duration};

use anyhow::{Result, anyhow};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::Deserialize;
use tokio::time::timeout;

use crate::{
    disk_config::{cluster::NODES, meters},
    runtime::{
        cache::key,
        client::{Client, Error},
    },
};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usage {
    pub used: u64,
    pub available: u64,
    pub taken: Timestamp,
}

impl Usage {
    /// As `df` counts: the blocks that are reserved for root are neither used nor available.
    pub fn reaches(self, percent: u8) -> bool {
        let (used, available) = (u128::from(self.used), u128::from(self.available));
        used * 100 >= u128::from(percent) * (used + available)
    }
}

#[derive(Deserialize)]
struct Summary {
    pods: Option<Vec<PodFigures>>,
}

#[derive(Deserialize)]
struct PodFigures {
    volume: Option<Vec<Figures>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Figures {
    pvc_ref: Option<ClaimName>,
    used_bytes: Option<u64>,
    available_bytes: Option<u64>,
    time: Option<Time>,
}

#[derive(Deserialize)]
struct ClaimName {
    namespace: String,
    name: String,
}

impl Summary {
    /// A volume with a figure missing is left out. Of those that several pods report, the newest counts.
    fn by_claim(self) -> HashMap<String, Usage> {
        let volumes = self.pods.into_iter().flatten().filter_map(|pod| pod.volume).flatten();
        let complete = volumes.filter_map(|Figures { pvc_ref, used_bytes, available_bytes, time }| {
            let usage = Usage { used: used_bytes?, available: available_bytes?, taken: time?.0 };
            let claim = pvc_ref.filter(|_| usage.used > 0 || usage.available > 0)?;
            Some((key(&claim.namespace, &claim.name), usage))
        });
        let mut complete: Vec<_> = complete.collect();
        complete.sort_by_key(|(_, usage)| usage.taken);
        complete.into_iter().collect()
    }
}

/// By the key of each claim.
pub async fn on_node(client: &Client, node: &str) -> Result<HashMap<String, Usage>> {
    let path = NODES.object("", node).join("proxy").join("stats").join("summary");
    let late = |_| Error::Unanswered { host: node.into(), cause: format!("nothing came within {TIMEOUT:?}") };
    let reply = timeout(TIMEOUT, client.get(&path)).await.map_err(late).flatten();
    match reply.and_then(|reply| reply.parse::<Summary>()).inspect_err(meters::count_error("Node", "", node, "stats")) {
        Ok(summary) => Ok(summary.by_claim()),
        Err(error) if error.is_forbidden() => {
            Err(anyhow!("disks cannot grow until deckhand's role allows get on nodes/proxy: {error}"))
        }
        Err(error) => Err(anyhow!("cannot read the statistics of node {node}: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_real_ext4_sample_is_as_full_as_df_says() {
        // Of a capacity of 120015872 this would be 79%.
        let usage = Usage { used: 94_387_200, available: 16_234_496, taken: Timestamp::UNIX_EPOCH };
        assert!(usage.reaches(85) && !usage.reaches(86));
        assert!(Usage { used: u64::MAX, available: 0, ..usage }.reaches(100));
    }

    #[test]
    fn a_missing_figure_is_unknown_and_the_newest_of_two_counts() {
        let volume = |name: &str, used: Value, available: Value, time: Value| {
            let claim = json!({ "namespace": "ns", "name": name });
            json!({ "volume": [{ "pvcRef": claim, "usedBytes": used, "availableBytes": available, "time": time }] })
        };
        let (early, late) = (json!("2026-01-01T00:00:00Z"), json!("2026-01-01T00:01:00Z"));
        let pods = [
            volume("shared", json!(2), json!(8), late.clone()),
            volume("shared", json!(9), json!(1), early),
            volume("no-used", Value::Null, json!(1), late.clone()),
            volume("no-available", json!(9), Value::Null, late.clone()),
            volume("no-time", json!(9), json!(1), Value::Null),
            volume("zeros", json!(0), json!(0), late),
            json!({ "volume": [{ "name": "scratch", "usedBytes": 1 }] }),
            json!({}),
        ];
        let usage = serde_json::from_value::<Summary>(json!({ "pods": pods })).unwrap().by_claim();
        assert_eq!(
            usage.iter().map(|(claim, usage)| (claim.as_str(), usage.used)).collect::<Vec<_>>(),
            [("ns/shared", 2)]
        );
    }
}
