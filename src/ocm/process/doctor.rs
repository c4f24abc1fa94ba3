//! The checks of what the agents and the operator have in common: their own cluster, their port and their lease.

use std::path::PathBuf;

use anyhow::Result;
use rustls::sign::CertifiedKey;

use super::{
    Flags, Program,
    config_file::{ConfigFile, LeaderElection, ServingInfo},
    port,
};
use crate::{
    doctor::{Basis, Cluster, Doctor, Finding, OrFix as _, Outcome, lease::Lease, rights::Right, tls},
    ocm::tls_profile::{self, CONFIG_MAPS, ProfileMap},
    runtime::{client::Source, flags::given, pod, tls::CertificateFiles},
};

pub struct Host {
    /// The pod's namespace.
    pub home: String,
    pub lease: Option<Lease>,
    /// Where Events and the TLS profile are.
    pub namespace: String,
    source: Source,
    config: Option<ConfigFile>,
    port: port::Flags,
    certificate: Option<CertificateFiles>,
}

impl Host {
    /// Outside a pod, it takes the program to be in its usual namespace.
    pub fn new(flags: Flags, program: &Program) -> Result<Self> {
        let timing = flags.election.timing()?;
        let mut config = given::<PathBuf>(flags.config).as_deref().map(ConfigFile::read).transpose()?;
        let home = pod::namespace().unwrap_or_else(|| program.home.into());
        let namespace = given(flags.namespace).unwrap_or_else(|| home.clone());
        let LeaderElection { name, namespace: configured, .. } =
            config.as_mut().and_then(|file| file.leader_election.take()).unwrap_or_default();
        let lease = timing.map(|_| Lease {
            namespace: given(configured).unwrap_or_else(|| namespace.clone()),
            name: given(name).unwrap_or_else(|| program.lease.into()),
        });
        let source = Source::from_flag(flags.kubeconfig);
        let serving = config.as_ref().and_then(|file| file.serving_info.as_ref());
        let certificate = serving.map(port::certificate_files).transpose()?.flatten();
        let certificate = certificate.or_else(|| Some(port::mounted_certificate()).filter(CertificateFiles::exist));
        Ok(Self { home, lease, namespace, source, config, port: flags.port, certificate })
    }

    pub async fn examine(&self, doctor: &Doctor) -> Basis<Cluster> {
        let cluster = doctor.reach_own(self.source.clone()).await;
        let serving = self.config.as_ref().and_then(|file| file.serving_info.clone()).unwrap_or_default();
        let pair = doctor.serving_certificate(self.certificate.as_ref());
        doctor.check("tls-profile", self.profile(&cluster, &serving, pair.as_ref())).await;
        doctor.lease(&cluster, self.lease.as_ref()).await;
        cluster
    }

    async fn profile(&self, cluster: &Basis<Cluster>, serving: &ServingInfo, pair: Option<&CertifiedKey>) -> Outcome {
        if self.config.is_some() {
            let suites: Vec<_> = serving.cipher_suites.iter().flatten().map(String::as_str).collect();
            let min_version = serving.min_tls_version.as_deref().unwrap_or_default();
            return tls::profile("servingInfo in --config", min_version, &suites, pair);
        }
        if self.port.tls.are_given() {
            return tls::profile_in_flags(&self.port.tls, pair);
        }
        let origin = format!("ConfigMap {}/{}", self.namespace, tls_profile::NAME);
        let Some(reply) = cluster.get()?.client.find(&CONFIG_MAPS.object(&self.namespace, tls_profile::NAME)).await?
        else {
            return Ok(Finding::ok(format!("TLS 1.2 or later, since there is no {origin}")));
        };
        let (map, fix) = (reply.parse::<ProfileMap>()?, format!("correct {origin}"));
        tls::profile(&origin, map.min_version().or_fix(&fix)?, &map.suites().or_fix(&fix)?, pair)
    }

    /// What is needed of a right to Events.
    pub fn for_events(&self, right: Right) -> Option<Right> {
        let is_used = right.group == "events.k8s.io" && right.verb != "update";
        is_used.then(|| right.within(&self.namespace).only_for("Events"))
    }

    /// What the port needs of a right to ConfigMaps.
    pub fn for_profile(&self, right: Right) -> Option<Right> {
        let is_used = self.config.is_none() && !self.port.tls.are_given() && right.is_to_follow();
        is_used.then(|| right.within(&self.namespace).named(tls_profile::NAME).only_for("the TLS profile"))
    }
}
