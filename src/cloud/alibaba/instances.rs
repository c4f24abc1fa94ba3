//! Nodes' instances: ECS, or Lingjun's bare metal.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
    time::Instant,
};

use anyhow::{Context as _, Result};
use futures::future::join_all;
use serde::Deserialize;
use serde_json::json;

use super::{
    api::{Api, Error, Product},
    metrics,
    provider_id::{ProviderId, is_excluded},
};
use crate::{
    cloud::node::{
        Address, Instances, Network, Node, Profile,
        keys::{REGION, TYPE, ZONE},
    },
    plan::{Change, Mode},
    runtime::conditions::Truth,
};

const LINGJUN: &str = "alibabacloud.com/lingjun-worker";
const TIANWEN: &str = "alibabacloud.com/lingjun-tianwen-environment";
const NODE_POOL_TAG: &str = "ack.alibabacloud.com/nodepool-id";
const INTERFACES_IN_A_CALL: usize = 100;

pub struct Fleet {
    pub api: Api,
    pub batch_size: usize,
    pub dual_stack: bool,
    pub keeps_source_dest_check: bool,
    pub waits_for_routes: bool,
}

pub enum Instance {
    Ecs(Rc<Ecs>),
    /// Nothing is known of one but that it exists.
    Lingjun,
}

type Answers<'a> = BTreeMap<ProviderId<'a>, Result<Rc<Ecs>, Error>>;

impl Instances for Fleet {
    type Instance = Instance;

    /// An excluded Node is still initialised, or its taint would stay for good.
    fn manages(&self, node: &Node) -> bool {
        (ProviderId::of(node).is_some() || lingjun_id(node).is_some())
            && (node.is_uninitialized() || !is_excluded(node))
    }

    async fn look_up(&self, nodes: &[Arc<Node>]) -> Vec<Result<Option<Instance>>> {
        let began = Instant::now();
        let ids: BTreeSet<_> = nodes.iter().filter_map(|node| ProviderId::of(node)).collect();
        let ids: Vec<_> = ids.into_iter().collect();
        let mut answers = Answers::new();
        for batch in ids.chunk_by(|a, b| a.region == b.region).flat_map(|region| region.chunks(self.batch_size)) {
            self.describe(batch.to_vec(), &mut answers).await;
        }
        let mut instances = Vec::new();
        for node in nodes {
            instances.push(match ProviderId::of(node) {
                Some(id) => answers.get(&id).cloned().transpose().map(|ecs| ecs.map(Instance::Ecs)).map_err(Into::into),
                None => self.look_up_lingjun(node).await,
            });
        }
        metrics::observe(&metrics::NODE_LATENCY, &["reconcile"], began);
        instances
    }

    fn profile(&self, node: &Node, instance: &Instance) -> Result<Profile> {
        let Instance::Ecs(ecs) = instance else { return Ok(Profile::default()) };
        let mut addresses = ecs.addresses(self.dual_stack);
        addresses.extend(node.addresses_of(Address::HOSTNAME).cloned());
        if let Some(provided) = &node.provided_ip {
            let own = addresses.into_iter().find(|held| held.address == *provided);
            addresses = vec![own.with_context(|| format!("the kubelet's --node-ip {provided} is not the instance's"))?];
        }
        let waits = self.waits_for_routes && !is_excluded(node);
        let network = waits.then_some(Network::unrouted("Node created without a route"));
        Ok(Profile { provider_id: None, labels: ecs.labels(), addresses, network })
    }

    /// Pods' traffic leaves an instance with addresses that are not its own, which the check would drop.
    async fn prepare(&self, instances: &[&Instance], mode: Mode) -> Vec<Result<()>> {
        let interfaces = instances.iter().map(|instance| match instance {
            Instance::Ecs(ecs) if !self.keeps_source_dest_check => Some(&*ecs.primary()?.network_interface_id),
            _ => None,
        });
        let mut outcomes = Vec::new();
        for batch in interfaces.collect::<Vec<_>>().chunks(INTERFACES_IN_A_CALL) {
            let checking = &self.checking(batch).await;
            let turn_off = batch.iter().map(|interface| async move {
                let Some(id) = *interface else { return Ok(()) };
                let is_on = checking.as_ref().map_err(Error::clone)?.contains(id);
                let change = Change::update("network interface", id).adding("SourceDestCheck", false);
                if is_on && mode.admits(&change) {
                    let call = Product::Ecs.call("ModifyNetworkInterfaceAttribute").set("NetworkInterfaceId", id);
                    let outcome = self.api.run(&call.set("SourceDestCheck", false)).await;
                    outcome.context("turn off the source/destination check")?;
                }
                anyhow::Ok(())
            });
            outcomes.extend(join_all(turn_off).await);
        }
        outcomes
    }

    fn may_be_gone(&self, node: &Node) -> bool {
        node.ready == Some(Truth::Unknown) && !is_excluded(node)
    }
}

impl Fleet {
    /// `missing` is in one region. ECS gives no count to check a listing by, so those that it leaves out are asked
    /// about again, and count as gone only once a reply names none of them.
    async fn describe<'a>(&self, mut missing: Vec<ProviderId<'a>>, answers: &mut Answers<'a>) {
        while let Some(ProviderId { region, .. }) = missing.first() {
            let call = (Product::Ecs.call("DescribeInstances").set("RegionId", region))
                .set("InstanceIds", json!(missing.iter().map(|id| id.instance).collect::<Vec<_>>()))
                .list("AdditionalAttributes", ["NETWORK_PRIMARY_ENI_IP"]);
            let found = match self.api.pages::<Ecs>(call, "Instances.Instance").await {
                Ok(found) => found,
                Err(error) => return answers.extend(missing.into_iter().map(|id| (id, Err(error.clone())))),
            };
            let asked = missing.len();
            for ecs in found {
                if let Some(index) = missing.iter().position(|id| id.instance == ecs.instance_id) {
                    answers.insert(missing.swap_remove(index), Ok(Rc::new(ecs)));
                }
            }
            if missing.len() == asked {
                return;
            }
        }
    }

    async fn look_up_lingjun(&self, node: &Node) -> Result<Option<Instance>> {
        let id = lingjun_id(node).context("the Node has no usable provider ID")?;
        if self.may_be_gone(node) {
            match self.api.run(&Product::Eflo.call("DescribeNode").set("NodeId", id)).await {
                Err(error) if error.code() == "RESOURCE_NOT_FOUND" => return Ok(None),
                other => other?,
            }
        }
        Ok(Some(Instance::Lingjun))
    }

    /// Those of `interfaces` that have the source/destination check on.
    async fn checking(&self, interfaces: &[Option<&str>]) -> Result<BTreeSet<String>, Error> {
        if interfaces.iter().all(Option::is_none) {
            return Ok(BTreeSet::new());
        }
        let call =
            Product::Ecs.call("DescribeNetworkInterfaces").list("NetworkInterfaceId", interfaces.iter().flatten());
        let found = self.api.pages::<Interface>(call, "NetworkInterfaceSets.NetworkInterfaceSet").await?;
        Ok(found.into_iter().filter(|found| found.source_dest_check).map(|found| found.network_interface_id).collect())
    }
}

fn lingjun_id(node: &Node) -> Option<&str> {
    let is_lingjun = node.labels.get(LINGJUN) == Some("true") && !node.labels.has(TIANWEN);
    node.provider_id.as_deref().filter(|id| is_lingjun && !id.is_empty() && !id.contains('.'))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Ecs {
    instance_id: String,
    instance_type: String,
    region_id: String,
    zone_id: String,
    instance_charge_type: String,
    spot_strategy: String,
    public_ip_address: Ips<Vec<String>>,
    eip_address: Ips<String>,
    inner_ip_address: Ips<Vec<String>>,
    vpc_attributes: Vpc,
    network_interfaces: Wrapped<Interface>,
    tags: Wrapped<Tag>,
}

/// ECS puts a list under one more key, as in `"Tags": {"Tag": […]}`.
type Wrapped<T> = BTreeMap<String, Vec<T>>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Ips<T: Default> {
    ip_address: T,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Vpc {
    private_ip_address: Ips<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Interface {
    network_interface_id: String,
    r#type: String,
    source_dest_check: bool,
    ipv6_sets: Wrapped<Ipv6>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Ipv6 {
    ipv6_address: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Tag {
    tag_key: String,
    tag_value: String,
}

impl Ecs {
    fn primary(&self) -> Option<&Interface> {
        self.network_interfaces.values().flatten().find(|interface| interface.r#type == "Primary")
    }

    fn addresses(&self, dual_stack: bool) -> Vec<Address> {
        let external = self.public_ip_address.ip_address.iter().chain([&self.eip_address.ip_address]);
        let ipv6 = self.primary().filter(|_| dual_stack).into_iter().flat_map(|primary| primary.ipv6_sets.values());
        let internal = (self.inner_ip_address.ip_address.iter())
            .chain(&self.vpc_attributes.private_ip_address.ip_address)
            .chain(ipv6.flatten().map(|held| &held.ipv6_address));
        let all = external.map(|ip| (Address::EXTERNAL, ip)).chain(internal.map(|ip| (Address::INTERNAL, ip)));
        all.filter(|(_, ip)| !ip.is_empty()).map(|(kind, ip)| Address::new(kind, ip)).collect()
    }

    fn labels(&self) -> Vec<(&'static str, String)> {
        let pool = self.tags.values().flatten().find(|tag| tag.tag_key == NODE_POOL_TAG);
        let labels = [
            ("node.alibabacloud.com/instance-charge-type", &self.instance_charge_type),
            ("node.alibabacloud.com/spot-strategy", &self.spot_strategy),
        ];
        let known = [(TYPE, &self.instance_type), (ZONE, &self.zone_id), (REGION, &self.region_id)];
        let known = known.into_iter().flat_map(|(keys, value)| keys.map(|key| (key, value)));
        let labels = known.chain(labels).chain(pool.map(|tag| ("node.alibabacloud.com/nodepool-id", &tag.tag_value)));
        labels.filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key, value.clone())).collect()
    }
}
