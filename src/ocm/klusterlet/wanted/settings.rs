//! A Klusterlet's spec, checked. Each error names the field and the fix.

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use md5::{Digest as _, Md5};

use super::{deployment::OWN_VOLUMES, gates::Gates};
use crate::{
    ocm::{
        api::klusterlet::{
            AwsIrsa, Klusterlet, KlusterletSpec, LocalSecrets, RegistrationConfiguration, WorkConfiguration,
        },
        arn::ClusterArn,
        klusterlet::layout::{Layout, Part},
        tls_profile::ProfileMap,
    },
    runtime::{flags, object::is_dns_label},
};

const REGISTRATION: &str = "spec.registrationConfiguration";

pub struct Settings<'a> {
    pub layout: &'a Layout,
    pub spec: &'a KlusterletSpec,
    pub agent_id: &'a str,
    /// All zeros if the spec leaves it out, and a zero makes no flag.
    pub registration: RegistrationConfiguration,
    pub work: WorkConfiguration,
    pub gates: Gates<'a>,
    pub hubs: Option<LocalSecrets>,
    pub driver: Driver,
    pub status_sync_interval: Option<Duration>,
    pub eviction_grace_period: Option<Duration>,
    pub tls: Option<Tls>,
}

pub enum Driver {
    Csr,
    Grpc,
    AwsIrsa { arns: AwsIrsa, role: String, role_suffix: String },
}

pub struct Tls {
    pub min_version: &'static str,
    pub suites: String,
}

impl<'a> Settings<'a> {
    pub fn read(klusterlet: &'a Klusterlet, layout: &'a Layout, tls: Option<&ProfileMap>) -> Result<Self> {
        let (spec, gates) = (&klusterlet.spec, Gates::of(&klusterlet.spec));
        check_name(layout)?;
        for part in layout.parts {
            let (field, image) = image(spec, *part);
            ensure!(!image.trim().is_empty(), "{field}: name an image; this mode has no default");
            ensure!(!image.trim().contains(char::is_whitespace), "{field}: an image's name has no spaces");
        }
        let registration = spec.registration_configuration.clone().unwrap_or_default();
        let work = spec.work_configuration.clone().unwrap_or_default();
        let duration = |field: &str, text: &str| {
            let duration = (!text.is_empty()).then(|| flags::duration(text));
            duration.transpose().with_context(|| format!("spec.workConfiguration.{field}"))
        };
        let tls = tls.map(|map| anyhow::Ok(Tls { min_version: map.min_version()?, suites: map.suites()?.join(",") }));
        Ok(Self {
            layout,
            spec,
            agent_id: &klusterlet.meta().uid,
            hubs: gates.multiple_hubs().then(|| hubs(&registration)).transpose()?,
            driver: driver(&registration)?,
            status_sync_interval: duration("statusSyncInterval", &work.status_sync_interval)?,
            eviction_grace_period: duration(
                "appliedManifestWorkEvictionGracePeriod",
                &work.applied_manifest_work_eviction_grace_period,
            )?,
            tls: tls.transpose()?,
            registration,
            work,
            gates,
        })
    }

    pub fn aws_role(&self) -> Option<&str> {
        if let Driver::AwsIrsa { role, .. } = &self.driver { Some(role) } else { None }
    }
}

/// The field that names a part's image, and its value.
pub fn image(spec: &KlusterletSpec, part: Part) -> (&'static str, &str) {
    match part {
        Part::Whole => ("spec.imagePullSpec", &spec.image_pull_spec),
        Part::Registration => ("spec.registrationImagePullSpec", &spec.registration_image_pull_spec),
        Part::Work => ("spec.workImagePullSpec", &spec.work_image_pull_spec),
    }
}

fn check_name(Layout { name, is_hosted, .. }: &Layout) -> Result<()> {
    ensure!(name.len() <= 63, "metadata.name: it becomes a label's value, so keep it to 63 characters");
    ensure!(!is_hosted || is_dns_label(name), "metadata.name: a hosted mode makes it a namespace, so use no dots");
    Ok(())
}

fn hubs(registration: &RegistrationConfiguration) -> Result<LocalSecrets> {
    let field = format!("{REGISTRATION}.bootstrapKubeConfigs");
    let configs = registration.bootstrap_kube_configs.as_ref().filter(|configs| configs.source == "LocalSecrets");
    let configs = configs.with_context(|| format!("{field}.type: the MultipleHubs gate needs LocalSecrets"))?;
    let field = format!("{field}.localSecretsConfig.kubeConfigSecrets");
    let hubs = configs.local_secrets_config.clone().filter(|hubs| !hubs.kube_config_secrets.is_empty());
    let hubs = hubs.with_context(|| format!("{field}: name a Secret for each hub"))?;
    let mut taken = OWN_VOLUMES.to_vec();
    for (at, secret) in hubs.kube_config_secrets.iter().enumerate() {
        let name = secret.name.as_str();
        ensure!(is_dns_label(name), "{field}[{at}].name: use up to 63 lower-case letters, digits and dashes");
        ensure!(!taken.contains(&name), "{field}[{at}].name: the pod already has a volume {name}: use another name");
        taken.push(name);
    }
    Ok(hubs)
}

fn driver(registration: &RegistrationConfiguration) -> Result<Driver> {
    let field = format!("{REGISTRATION}.registrationDriver.awsIrsa");
    let Some(driver) = &registration.registration_driver else { return Ok(Driver::Csr) };
    match (driver.auth_type.as_str(), &driver.aws_irsa) {
        ("awsirsa", None) => bail!("{field}: awsirsa needs hubClusterArn and managedClusterArn"),
        ("awsirsa", Some(arns)) => {
            let hub: ClusterArn = arns.hub_cluster_arn.parse().with_context(|| format!("{field}.hubClusterArn"))?;
            let own: ClusterArn =
                arns.managed_cluster_arn.parse().with_context(|| format!("{field}.managedClusterArn"))?;
            let pair = [&*hub.account, &hub.name, &own.account, &own.name].join("#");
            let role_suffix = hex::encode(Md5::digest(pair));
            let role = format!("arn:aws:iam::{}:role/ocm-managed-cluster-{role_suffix}", own.account);
            Ok(Driver::AwsIrsa { arns: arns.clone(), role, role_suffix })
        }
        ("grpc", _) => Ok(Driver::Grpc),
        _ => Ok(Driver::Csr),
    }
}
