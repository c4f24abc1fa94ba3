//! One registration of one add-on, and the Secret that serves it.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, Result, ensure};
use tracing::info;

use super::{
    Controller, Driver,
    api::{AddOn, Applicant, Registration, Site},
    token::{self, Claims},
};
use crate::{
    ocm::agent::registration::{
        Tasks,
        credential::{
            CLIENT_SIGNER, CLUSTER_NAME, Enrolment, KUBECONFIG, Progress, Renewal, Request, User, holds_companions,
        },
    },
    runtime::{
        cache::Cache,
        conditions::{Condition, Conditions as _},
        queue::Key,
        secret::{self, Data, SECRETS, Secret},
        watch::Watch,
        x509::Subject,
    },
};

#[derive(PartialEq)]
pub struct Spec {
    site: Site,
    secret: String,
    proof: Proof,
}

#[derive(PartialEq)]
enum Proof {
    /// With a kubeconfig for the hub.
    ClientCertificate(Request),
    /// For some other service, so without a kubeconfig.
    CustomCertificate(Request),
    Token {
        seconds: u32,
    },
}

/// Where two registrations would share a Secret, the first has it.
pub fn wanted(addon: &AddOn, driver: Driver, cluster: &str) -> Vec<Spec> {
    let name = &addon.metadata.common.name;
    let group = format!("system:open-cluster-management:cluster:{cluster}:addon:{name}");
    let request = |Applicant { signer_name, subject }| {
        let common_name = if subject.user.is_empty() { format!("{group}:agent:{name}") } else { subject.user };
        let subject = Subject { common_name, organizations: subject.groups, units: subject.organization_units };
        Request { cluster: cluster.into(), addon: Some(name.clone()), signer: signer_name, subject }
    };
    let mut specs = Vec::<Spec>::new();
    for Registration { kind, mut kube_client, custom_signer } in addon.status.registrations() {
        let (secret, proof) = match (kind.as_str(), driver) {
            ("kubeClient", Driver::Token { seconds }) => (format!("{name}-hub-kubeconfig"), Proof::Token { seconds }),
            ("kubeClient", Driver::Csr) => {
                kube_client.signer_name = CLIENT_SIGNER.into();
                if kube_client.subject.groups.is_empty() {
                    kube_client.subject.groups.insert(group.clone());
                }
                (format!("{name}-hub-kubeconfig"), Proof::ClientCertificate(request(kube_client)))
            }
            ("customSigner", _) if !custom_signer.signer_name.is_empty() => {
                let secret = format!("{name}-{}-client-cert", custom_signer.signer_name.replace('/', "-"));
                (secret, Proof::CustomCertificate(request(custom_signer)))
            }
            _ => continue,
        };
        if specs.iter().all(|spec| spec.secret != secret) {
            specs.push(Spec { site: addon.site(), secret, proof });
        }
    }
    specs
}

pub struct Credential {
    pub spec: Spec,
    secret: Arc<Cache<Secret>>,
    _watch: Tasks,
    issuer: Issuer,
}

enum Issuer {
    Certificates(Box<Enrolment>),
    Tokens { seconds: u32, renewal: Renewal },
}

impl Credential {
    pub(super) fn start(spec: Spec, controller: &Controller<'_>, addon: &Key) -> Self {
        let (secret, mut tasks) = (Arc::<Cache<Secret>>::default(), Tasks::new());
        let watch = Watch::new(controller.client_for(&spec.site), SECRETS.named(&spec.site.namespace, &spec.secret));
        let (queue, addon) = (controller.queue.clone(), addon.clone());
        tasks.spawn(secret.clone().follow(watch, move |_| queue.add(addon.clone())));
        let issuer = match &spec.proof {
            Proof::ClientCertificate(request) | Proof::CustomCertificate(request) => {
                Issuer::Certificates(Box::new(Enrolment::new(request.clone())))
            }
            Proof::Token { seconds } => Issuer::Tokens { seconds: *seconds, renewal: Renewal::default() },
        };
        Self { spec, secret, _watch: tasks, issuer }
    }

    /// Says how long the Secret may stay as it is, unless something changes. What the hub should hear goes in `news`.
    pub(super) async fn keep_current(
        &mut self,
        controller: &Controller<'_>,
        addon: &AddOn,
        news: &mut Vec<Condition>,
    ) -> Result<Duration> {
        // This is no news: the Secret may be in order, and then nothing would take the condition back.
        self.secret.first_answer().await.with_context(|| format!("watch Secret {}", self.spec.secret))?;
        let outcome = self.renew_if_due(controller, addon, news).await;
        if let Err(error) = &outcome {
            news.set_with_message(match self.issuer {
                Issuer::Certificates(_) => Enrolment::condition(Err(format!("{error:#}"))),
                Issuer::Tokens { .. } => token::condition(Err(format!("{error:#}"))),
            });
        }
        outcome
    }

    async fn renew_if_due(
        &mut self,
        controller: &Controller<'_>,
        addon: &AddOn,
        news: &mut Vec<Condition>,
    ) -> Result<Duration> {
        let (held, companions) = (self.secret.get(&self.spec.secret), self.spec.companions(controller));
        match &mut self.issuer {
            Issuer::Certificates(enrolment) => {
                let rest = enrolment.rest(held.as_deref(), &companions);
                if !rest.is_zero() {
                    return Ok(rest);
                }
                match enrolment.advance(controller.signing).await? {
                    Progress::Issued(issued) => {
                        self.spec.store(controller, &self.secret, issued.clone()).await?;
                        enrolment.stored();
                        news.set_with_message(Enrolment::condition(Ok(&issued)));
                    }
                    Progress::Held(hold) => {
                        if hold.is_stuck() {
                            news.set_with_message(Enrolment::condition(Err(hold.to_string())));
                        }
                        return Ok(Duration::MAX);
                    }
                }
            }
            Issuer::Tokens { seconds, renewal } => {
                let Some(uid) = token::ready_account_uid(&addon.status.conditions)? else { return Ok(Duration::MAX) };
                let held = held.filter(|held| holds_companions(held, &companions));
                let held =
                    held.and_then(|held| Claims::of(held.get(token::KEY))).filter(|held| held.account_uid == uid);
                let rest = held.map_or(Duration::ZERO, |held| renewal.rest(held.issued, held.expires));
                if !rest.is_zero() {
                    return Ok(rest);
                }
                let name = &addon.metadata.common.name;
                let (issued, claims) = token::request(&controller.hub, controller.cluster, name, *seconds).await?;
                ensure!(
                    claims.account_uid == uid,
                    "the hub's account is not the one that TokenInfrastructureReady names"
                );
                self.spec.store(controller, &self.secret, secret::data([(token::KEY, issued)])).await?;
                renewal.renewed();
                news.set_with_message(token::condition(Ok(&claims)));
            }
        }
        Ok(Duration::ZERO)
    }

    pub(super) async fn delete(&self, controller: &Controller<'_>) -> Result<()> {
        let Spec { site, secret, .. } = &self.spec;
        let (client, path) = (controller.client_for(site), SECRETS.object(&site.namespace, secret));
        let Some(found) = client.find(&path).await? else { return Ok(()) };
        let meta = found.parse::<Secret>()?.metadata;
        client
            .delete(&path, &meta.uid, &meta.resource_version)
            .await
            .with_context(|| format!("delete Secret {secret}"))?;
        info!(namespace = site.namespace, secret, "deleted an add-on's credential");
        Ok(())
    }
}

impl Spec {
    fn companions(&self, controller: &Controller<'_>) -> Data {
        let user = match self.proof {
            Proof::ClientCertificate(_) => Some(User::Certificate),
            Proof::CustomCertificate(_) => None,
            Proof::Token { .. } => Some(User::Token),
        };
        let kubeconfig = user.map(|user| (KUBECONFIG, controller.endpoint.kubeconfig(&user)));
        secret::data(kubeconfig.into_iter().chain([(CLUSTER_NAME, controller.cluster.into())]))
    }

    async fn store(&self, controller: &Controller<'_>, cache: &Cache<Secret>, mut issued: Data) -> Result<()> {
        let Self { site, secret, .. } = self;
        issued.extend(self.companions(controller));
        let saved = secret::save(controller.client_for(site), &site.namespace, secret, &issued).await;
        cache.put(&saved.with_context(|| format!("write Secret {}/{secret}", site.namespace))?)?;
        info!(namespace = site.namespace, secret, "stored an add-on's credential");
        Ok(())
    }
}
