//! Follows the API server's way to the webhooks: their configurations, its trust, the endpoints, and a trial call.

use std::{sync::Arc, time::SystemTime};

use anyhow::Context as _;
use k8s_openapi::api::{
    admissionregistration::v1::ServiceReference,
    core::v1::{Pod, Service},
    discovery::v1::EndpointSlice,
};
use rustls::sign::CertifiedKey;
use serde_json::{Value, json};

use super::{
    Flags, SECRET,
    certificates::{
        issue,
        registration::{self, HOOKS, Hook, KINDS},
    },
};
use crate::{
    disk_config::{
        api::{API_VERSION, DISK_CONFIGS},
        doctor::list,
        names,
    },
    doctor::{Basis, Cluster, Doctor, Finding, OrFix as _, Outcome, certificates, listed, tls},
    runtime::{
        client::{Error, Resource},
        secret::{SECRETS, Secret},
        tls::key_pair,
    },
};

const REGISTER: &str = "kubectl apply -f config/disk-config/webhooks.yaml";
const TRIAL: &str = "deckhand-doctor";

pub async fn examine(flags: &Flags, home: &str, cluster: &Basis<Cluster>, defined: &Basis<()>, doctor: &Doctor) {
    let pair = doctor.obtain("webhook-certificate", certificate(flags, home, cluster)).await;
    doctor.note("tls-profile", tls::profile_in_flags(&flags.tls, pair.get().ok()));
    let hooks = doctor.obtain("webhook-configuration", async { configuration(cluster.get()?).await }).await;
    doctor.check("webhook-ca-bundle", async { trust(hooks.get()?, pair.get().ok()) }).await;
    doctor.check("webhook-endpoints", async { endpoints(cluster.get()?, hooks.get()?).await }).await;
    doctor.check("validating-webhook", async { validate(defined.get().and(cluster.get())?, home).await }).await;
    doctor.check("mutating-webhook", async { mutate(cluster.get()?, home).await }).await;
}

async fn certificate(flags: &Flags, home: &str, cluster: &Basis<Cluster>) -> Outcome<(CertifiedKey, Finding)> {
    let files = flags.certificate_files();
    let (pair, what, fix) = if files.exist() {
        (files.load(), "the mounted certificate".into(), "renew the pair in --webhook-cert-dir".into())
    } else {
        let Some(reply) = cluster.get()?.client.find(&SECRETS.object(home, SECRET)).await? else {
            let detail = "--webhook-cert-dir has none, and deckhand has not issued one yet";
            return Err(Finding::warning(detail, "start the role, which issues one"));
        };
        let secret: Secret = reply.parse()?;
        let pair = key_pair(secret.get(issue::CERTIFICATE), secret.get(issue::KEY));
        (pair, format!("the certificate in Secret {home}/{SECRET}"), String::from("start the role, which renews it"))
    };
    let pair = pair.with_context(|| String::clone(&what)).or_fix(&fix)?;
    let finding = tls::validity(&what, &pair, &fix);
    Ok((pair, finding))
}

async fn configuration(cluster: &Cluster) -> Outcome<(Vec<Hook>, Finding)> {
    let mut all = [Vec::new(), Vec::new()];
    for (kind, found) in KINDS.iter().zip(&mut all) {
        *found = list::<Arc<_>>(cluster, &kind.collection("")).await?;
    }
    let ours = registration::ours(&all);
    let missing = listed(HOOKS.iter().filter(|name| ours.iter().all(|(_, _, hook)| hook.name != **name)), " and ");
    if !missing.is_empty() {
        return Err(Finding::failed(format!("no configuration registers {missing}"), REGISTER));
    }
    let finding = Finding::ok(listed(ours.iter().map(|(_, found, _)| &found.metadata.name), ", "));
    Ok((ours.into_iter().map(|(_, _, hook)| hook.clone()).collect(), finding))
}

fn trust(hooks: &[Hook], pair: Option<&CertifiedKey>) -> Outcome {
    let fix = "put the signer of the served certificate in caBundle; for its own certificate, the running role does";
    let judge = |hook: &Hook| {
        let what = format!("the caBundle of {}", hook.name);
        let Some(bundle) = hook.client_config.ca_bundle.as_ref().filter(|bundle| !bundle.0.is_empty()) else {
            return match hook.client_config.service {
                Some(_) => Finding::failed(format!("{what} is empty"), fix),
                None => Finding::ok(format!("{} is checked against the API server's own roots", hook.name)),
            };
        };
        let verified =
            pair.zip(hook.host()).map(|(pair, host)| issue::verify(pair, &bundle.0, &[host].into(), SystemTime::now()));
        match verified {
            Some(Err(error)) => Finding::failed(format!("{what} does not vouch for the certificate: {error:#}"), fix),
            _ => certificates::bundle(&what, &bundle.0, fix),
        }
    };
    Finding::gravest(hooks.iter().map(judge)).ok_or_else(|| Finding::skipped("there is no webhook"))
}

async fn endpoints(cluster: &Cluster, hooks: &[Hook]) -> Outcome {
    let mut findings = Vec::new();
    for service in hooks.iter().filter_map(|hook| hook.client_config.service.as_ref()) {
        findings.push(backing(cluster, service).await?);
    }
    Ok(Finding::gravest(findings).unwrap_or_else(|| Finding::ok("the webhooks are called by URL")))
}

async fn backing(cluster: &Cluster, ServiceReference { namespace, name, port, .. }: &ServiceReference) -> Outcome {
    let (what, port) = (format!("Service {namespace}/{name}"), port.unwrap_or(443));
    let found = cluster.client.find(&Resource::of::<Service>().object(namespace, name)).await?;
    let found = found.ok_or_else(|| Finding::failed(format!("there is no {what}"), REGISTER))?;
    let spec = found.parse::<Service>()?.spec.unwrap_or_default();
    if let Some(host) = spec.external_name {
        return Ok(Finding::ok(format!("{what} stands for {host}")));
    }
    if spec.ports.iter().flatten().all(|listed| listed.port != port) {
        return Err(Finding::failed(format!("{what} has no port {port}"), REGISTER));
    }
    let slices = Resource::of::<EndpointSlice>().collection(namespace);
    let slices: Vec<Value> =
        list(cluster, &slices.query("labelSelector", &format!("kubernetes.io/service-name={name}"))).await?;
    let endpoints = slices.iter().filter_map(|slice| slice["endpoints"].as_array()).flatten();
    Ok(match endpoints.filter(|endpoint| endpoint["conditions"]["ready"] != false).count() {
        0 => Finding::failed(
            format!("{what} has no ready endpoint"),
            "see that the role's pods run and are ready, and that the Service's selector matches them",
        ),
        ready => Finding::ok(format!("ready endpoints of {what}: {ready}")),
    })
}

/// The trial names no StorageClass that exists, so a webhook that works refuses it.
async fn validate(cluster: &Cluster, home: &str) -> Outcome {
    let spec = json!({ "storageClassName": "deckhand-doctor-no-such-class", "podSelector": { TRIAL: "trial" } });
    let config =
        json!({ "apiVersion": API_VERSION, "kind": "DiskConfig", "metadata": { "name": TRIAL }, "spec": spec });
    match cluster.client.create(&DISK_CONFIGS.collection(home).query("dryRun", "All"), &config).await {
        Ok(_) => Err(Finding::failed(
            "the API server would store a DiskConfig that the webhook refuses",
            "check the webhook's rules and selectors; with failurePolicy Ignore, it may also be out of reach",
        )),
        Err(error) => refusal(HOOKS[0], &error),
    }
}

/// No DiskConfig is meant to select the trial. The webhook shows itself by replacing Discoblocks' scheduler.
async fn mutate(cluster: &Cluster, home: &str) -> Outcome {
    let spec = json!({ "schedulerName": names::RETIRED_SCHEDULER, "containers": [{ "name": TRIAL, "image": TRIAL }] });
    let pod = json!({ "metadata": { "name": TRIAL }, "spec": spec });
    match cluster.client.create(&Resource::of::<Pod>().collection(home).query("dryRun", "All"), &pod).await {
        Ok(reply) if reply.parse::<Value>()?["spec"]["schedulerName"] == names::RETIRED_SCHEDULER => {
            Ok(Finding::warning(
                format!("a trial pod in {home} was admitted, with no sign of deckhand's webhook"),
                "that is normal while Discoblocks serves it; otherwise check its selectors and failurePolicy",
            ))
        }
        Ok(_) => Ok(answered(HOOKS[1])),
        Err(error) => refusal(HOOKS[1], &error),
    }
}

/// The API server gives these two no code of their own.
fn refusal(hook: &str, error: &Error) -> Outcome {
    let text = error.to_string();
    if text.contains(&format!("admission webhook {hook:?} denied")) {
        // Only the validator is meant to refuse its trial, and not for want of a read.
        let is_meant = hook == HOOKS[0] && !text.contains("cannot read");
        if is_meant {
            Ok(answered(hook))
        } else {
            Err(Finding::failed(text, "grant the role its rights, and read its log"))
        }
    } else if text.contains(&format!("failed calling webhook {hook:?}")) {
        Err(Finding::failed(text, "see that the role runs, and that the API server may connect to its webhook port"))
    } else if error.code().is_some() {
        Err(Finding::skipped(format!("the trial was refused on other grounds: {text}")))
    } else {
        Err(error.clone().into())
    }
}

fn answered(hook: &str) -> Finding {
    Finding::ok(format!("{hook} answered a dry run through the API server"))
}
