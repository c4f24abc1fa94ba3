//! Watches endpoints, and holds those Pods that have a readiness gate of ours.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    convert::Infallible,
    sync::Arc,
};

use anyhow::{Context as _, Result};
use futures::{StreamExt as _, TryStreamExt as _, stream};
use k8s_openapi::api::{core::v1 as core, discovery::v1 as discovery};
use parking_lot::Mutex;

use super::{
    endpoints::{Endpoint, Slice},
    gates::{self, PODS, Pod, Verdict},
};
use crate::{
    cloud::{
        WRITES_AT_ONCE,
        service::{Port, Service, Target},
    },
    plan::{Change, Mode},
    runtime::{
        cache::{self, Cache},
        client::{Client, Resource},
        watch::Watch,
    },
};

/// A headless Service can have no load balancer.
const NOT_HEADLESS: &str = "!service.kubernetes.io/headless";

pub struct Workloads {
    client: Client,
    reads_slices: bool,
    slices: Arc<Cache<Slice>>,
    index: Mutex<Index>,
    pods: Arc<Cache<Pod>>,
}

#[derive(Default)]
struct Index {
    service_of: HashMap<Arc<str>, Arc<str>>,
    /// A Service's key, and that of one of its slices.
    pairs: BTreeSet<(Arc<str>, Arc<str>)>,
}

/// One Service's endpoints, at one moment.
#[derive(Default)]
pub struct Gathered {
    slices: Vec<Arc<Slice>>,
    /// Those of its Pods that have its gate.
    gated: HashMap<Box<str>, Arc<Pod>>,
}

impl Workloads {
    pub fn new(client: Client, reads_slices: bool) -> Self {
        // The reply to the patch of a gate may bring kubelet's latest change with it.
        let (slices, pods) = (Cache::across_namespaces().into(), Cache::across_namespaces().echoing().into());
        Self { client, reads_slices, slices, index: Mutex::default(), pods }
    }

    /// `wake` hears the key of each Service whose endpoints or gated Pods changed.
    pub async fn follow(&self, wake: impl Fn(&str) + Send + Sync) -> Infallible {
        let (endpoints, pods) = self.watches();
        let pod_changed = |key: &str| {
            if let Some((pod, (namespace, _))) = self.pods.get(key).zip(key.split_once('/')) {
                pod.services().for_each(|service| wake(&cache::key(namespace, service)));
            }
        };
        let slice_changed = |key: &str| self.refile(key).for_each(|service| wake(&service));
        tokio::select! {
            never = self.slices.clone().follow(endpoints, slice_changed) => never,
            never = self.pods.clone().follow_only(pods, Pod::may_have_a_gate, pod_changed) => never,
        }
    }

    /// Lists once, in place of [`Self::follow`].
    pub async fn fill(&self) -> Result<()> {
        let (endpoints, pods) = self.watches();
        tokio::try_join!(self.slices.fill(&endpoints), self.pods.fill_only(&pods, Pod::may_have_a_gate))?;
        self.slices.all().into_iter().flatten().for_each(|(key, _)| drop(self.refile(&key)));
        Ok(())
    }

    fn watches(&self) -> (Watch, Watch) {
        let resource = if self.reads_slices {
            Resource::of::<discovery::EndpointSlice>()
        } else {
            Resource::of::<core::Endpoints>()
        };
        let endpoints = resource.collection("").query("labelSelector", NOT_HEADLESS);
        (Watch::new(&self.client, endpoints), Watch::new(&self.client, PODS.collection("")))
    }

    /// The Services that the slice did and does belong to.
    fn refile(&self, key: &str) -> impl Iterator<Item = Arc<str>> + use<> {
        let (mut index, key) = (self.index.lock(), Arc::<str>::from(key));
        let before = index.service_of.remove(&key);
        if let Some(service) = &before {
            index.pairs.remove(&(service.clone(), key.clone()));
        }
        let now = self.slices.get(&key).map(|slice| Arc::<str>::from(&*slice.service));
        if let Some(service) = &now {
            index.service_of.insert(key.clone(), service.clone());
            index.pairs.insert((service.clone(), key));
        }
        before.into_iter().chain(now)
    }

    pub async fn gather(&self, service: &Service) -> Result<Gathered> {
        self.slices.first_answer().await.context("list endpoints")?;
        let key = Arc::<str>::from(service.key());
        let slices: Vec<_> = {
            let index = self.index.lock();
            let own = index.pairs.range((key.clone(), Arc::default())..).take_while(|(owner, _)| *owner == key);
            own.filter_map(|(_, slice)| self.slices.get(slice)).collect()
        };
        let endpoints = || slices.iter().flat_map(|slice| &slice.sets).flat_map(|set| &set.endpoints);
        // Until the Pods are listed, one that is registered and waits for its gate would look like one to remove.
        if endpoints().any(|endpoint| !endpoint.is_ready && endpoint.pod.is_some()) {
            self.pods.first_answer().await.context("list Pods")?;
        }
        let gated = endpoints().filter_map(|endpoint| {
            let key = endpoint.pod.as_ref()?;
            let pod = self.pods.get(key).filter(|pod| pod.services().any(|named| named == service.name))?;
            Some((key.clone(), pod))
        });
        Ok(Gathered { gated: gated.collect(), slices })
    }

    pub async fn set_gates(
        &self,
        service: &Service,
        gathered: &Gathered,
        verdicts: &BTreeMap<&str, Verdict>,
        mode: Mode,
    ) -> Result<()> {
        let patches = verdicts.iter().filter_map(|(key, verdict)| {
            let patch = gathered.gated.get(*key)?.patch(&service.name, *verdict)?;
            let change =
                Change::update("Pod", *key).adding(format!("{}{}", gates::PREFIX, service.name), verdict.status());
            let path = PODS.object(&service.namespace, key.split_once('/')?.1).join("status");
            mode.admits(&change).then_some(async move {
                match self.client.merge_by_key(&path, &patch).await {
                    Err(error) if error.is_not_found() => Ok(()),
                    reply => reply.and_then(|reply| self.pods.put(&reply)).map(drop),
                }
                .with_context(|| format!("set the readiness gate of Pod {key}"))
            })
        });
        stream::iter(patches).buffer_unordered(WRITES_AT_ONCE).try_collect().await
    }
}

impl Gathered {
    /// The endpoints that should get the traffic of `port`, each address once, and the port that each listens on.
    pub fn serving(&self, port: &Port) -> Vec<(&Endpoint, u16)> {
        let mut seen = HashSet::new();
        let mut serving = Vec::new();
        for set in self.slices.iter().flat_map(|slice| &slice.sets) {
            let number = match &port.target_port {
                Target::Number(number) => Some(*number),
                Target::Name(_) => {
                    set.ports.iter().find(|named| named.name == port.name).and_then(|named| named.port?.try_into().ok())
                }
            };
            let Some(number) = number else { continue };
            let fit =
                set.endpoints.iter().filter(|endpoint| endpoint.is_ready || self.only_waits_for_its_gate(endpoint));
            serving.extend(fit.filter(|endpoint| seen.insert(endpoint.address)).map(|endpoint| (endpoint, number)));
        }
        serving
    }

    fn only_waits_for_its_gate(&self, endpoint: &Endpoint) -> bool {
        endpoint.pod.as_ref().and_then(|key| self.gated.get(key)).is_some_and(|pod| pod.are_containers_ready)
    }
}
