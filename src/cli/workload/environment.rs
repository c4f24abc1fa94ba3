//! A container's variables, as the kubelet would work them out.

use std::{collections::BTreeMap, env, ffi::OsString, fs};

use anyhow::{Context as _, Result, bail};
use http::uri::Authority;
use serde_json::Value;
use tracing::warn;

use super::{
    mounts::Mounts,
    pod::{Pod, Store, is_optional, text},
};
use crate::runtime::object::items;

/// Others, such as `PATH`, `LD_PRELOAD`, `KUBECONFIG` and the proxies, are about the pod and would steer this machine.
const READ_BY_ROLES: [&str; 15] = [
    "ACCESS_KEY_ID",
    "ACCESS_KEY_SECRET",
    "ALICLOUD_CLIENT_SCHEME",
    "ECS_ENDPOINT",
    "EFLO_CONTROLLER_ENDPOINT",
    "GCE_METADATA_HOST",
    "METADATA_ENDPOINT",
    "MUTATOR_STRICT_MODE",
    "NLB_ENDPOINT",
    "SCHEDULER_STRICT_MODE",
    "SERVICE_FORCE_BACKEND_ENI",
    "SLB_ENDPOINT",
    "SUPPORTED_CSI_DRIVERS",
    "VPC_ENDPOINT",
    "X-ACSPROXY-ASCM-CONTEXT",
];
const GOOGLE_KEY: &str = "GOOGLE_APPLICATION_CREDENTIALS";

/// Has no `Debug`: some values are secrets.
#[derive(Default)]
pub struct Variables {
    known: BTreeMap<String, String>,
    /// Why each has no value here. That matters only where it is used.
    unknown: BTreeMap<String, String>,
    from_secrets: Vec<String>,
}

impl Variables {
    pub async fn of(pod: &Pod, container: &Value) -> Result<Self> {
        let mut variables = Self::default();
        for source in items(&container["envFrom"]) {
            for (store, field) in [(Store::Secret, "secretRef"), (Store::ConfigMap, "configMapRef")] {
                let Some(reference) = source.get(field) else { continue };
                for (key, value) in pod.data(store, reference).await.context("envFrom")?.iter() {
                    let name = format!("{}{key}", text(&source["prefix"]));
                    let value = String::from_utf8_lossy(value).into_owned();
                    variables.from_secrets.extend((store == Store::Secret).then(|| value.clone()));
                    variables.known.insert(name, value);
                }
            }
        }
        for entry in items(&container["env"]) {
            let name = text(&entry["name"]).to_owned();
            let value = match entry.get("valueFrom") {
                Some(source) => look_up(pod, source).await,
                None => Ok(Some(variables.expand(text(&entry["value"])))),
            };
            match value {
                Ok(None) => {}
                Ok(Some(value)) => {
                    variables.from_secrets.extend(entry["valueFrom"].get("secretKeyRef").map(|_| value.clone()));
                    variables.unknown.remove(&name);
                    variables.known.insert(name, value);
                }
                Err(error) => {
                    variables.known.remove(&name);
                    variables.unknown.insert(name, format!("{error:#}"));
                }
            }
        }
        Ok(variables)
    }

    /// Fills in each `$(NAME)` that is known. `$$` stands for `$`.
    pub fn expand(&self, text: &str) -> String {
        let (mut done, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            done += before;
            if let Some((name, after)) = after.strip_prefix('(').and_then(|inside| inside.split_once(')')) {
                done += &self.known.get(name).cloned().unwrap_or_else(|| format!("$({name})"));
                rest = after;
            } else {
                done.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
            }
        }
        done + rest
    }

    /// Fails if expanded text still lacks a value that the pod has.
    pub fn check(&self, expanded: &str) -> Result<()> {
        match self.unknown.iter().find(|(name, _)| expanded.contains(&format!("$({name})"))) {
            Some((name, why)) => bail!("it needs the variable {name}: {why}"),
            None => Ok(()),
        }
    }

    pub fn hide_secrets(&self, text: String) -> String {
        let secrets = self.from_secrets.iter().map(|secret| secret.trim()).filter(|secret| !secret.is_empty());
        secrets.fold(text, |text, secret| text.replace(secret, "(hidden)"))
    }

    /// Those to pass on. One that is set on this machine stays as it is.
    pub fn for_roles(&self, mounts: &Mounts<'_>) -> Result<Vec<(&'static str, OsString)>> {
        let is_unset = |name: &&str| env::var_os(name).is_none_or(|value| value.is_empty());
        let mut passed = Vec::new();
        for name in READ_BY_ROLES.into_iter().filter(is_unset) {
            let value = self.known.get(name);
            let checked = self.check(value.unwrap_or(&format!("$({name})")));
            let is_signed_for = name.ends_with("_ENDPOINT") && name != "METADATA_ENDPOINT";
            let checked =
                checked.and_then(|()| value.filter(|_| is_signed_for).map_or(Ok(()), |host| check_host(host)));
            checked.with_context(|| format!("set {name} yourself"))?;
            passed.extend(value.map(|value| (name, value.into())));
        }
        if let Some(path) = self.known.get(GOOGLE_KEY).filter(|_| is_unset(&GOOGLE_KEY)) {
            match google_key(mounts, path) {
                Ok(copy) => passed.push((GOOGLE_KEY, copy)),
                Err(error) => warn!(error = format!("{error:#}"), "not using the workload's {GOOGLE_KEY}"),
            }
        }
        Ok(passed)
    }
}

/// Outside a pod, the calls that go there may be signed with the operator's own key.
fn check_host(endpoint: &str) -> Result<()> {
    let rest = endpoint.trim().split_once("://").map_or(endpoint.trim(), |(_, rest)| rest).trim_end_matches('/');
    let is_trusted =
        |host: &str| host.ends_with(".aliyuncs.com") || matches!(host, "localhost" | "127.0.0.1" | "[::1]");
    let is_trusted = rest.parse::<Authority>().is_ok_and(|authority| is_trusted(authority.host()));
    let is_in_a_pod = env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    anyhow::ensure!(rest.is_empty() || is_trusted || is_in_a_pod, "the workload's is not one of Alibaba's hosts");
    Ok(())
}

/// Google's other kinds of credentials name a program to run, or a file to send away.
fn google_key(mounts: &Mounts<'_>, path: &str) -> Result<OsString> {
    let copy = mounts.find(path)?;
    let key: Value = serde_json::from_slice(&fs::read(&copy)?).ok().context("it is not JSON")?;
    anyhow::ensure!(matches!(text(&key["type"]), "service_account" | "authorized_user"), "it is not a plain key");
    Ok(copy.into())
}

/// `None` for an optional key that is not there.
async fn look_up(pod: &Pod, source: &Value) -> Result<Option<String>> {
    for (store, field) in [(Store::Secret, "secretKeyRef"), (Store::ConfigMap, "configMapKeyRef")] {
        let Some(reference) = source.get(field) else { continue };
        let key = text(&reference["key"]);
        return match pod.data(store, reference).await?.get(key) {
            Some(value) => Ok(Some(String::from_utf8_lossy(value).into())),
            None if is_optional(reference) => Ok(None),
            None => bail!("{store:?} {} has no key {key}", text(&reference["name"])),
        };
    }
    let path = text(&source["fieldRef"]["fieldPath"]);
    let (fields, key) = path.split_once("['").map_or((path, None), |(fields, key)| (fields, key.strip_suffix("']")));
    let value = fields.split('.').chain(key).fold(&pod.object, |value, step| &value[step]);
    value.as_str().map(|value| Some(value.into())).context("only a running pod has its value")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_expanded_as_by_the_kubelet() {
        let known = [("A".into(), "1".into()), ("B".into(), "$(A)".into())].into();
        let variables = Variables { known, ..Variables::default() };
        for (text, expanded) in
            [("x$(A)-$(A)", "x1-1"), ("$(B)", "$(A)"), ("$$(A) $$$(A)", "$(A) $1"), ("$(C) $A $(A $", "$(C) $A $(A $")]
        {
            assert_eq!(variables.expand(text), expanded);
        }
    }

    #[test]
    fn fuzz_escaped_text_expands_to_itself() {
        let variables = Variables { known: [("A".into(), "1".into())].into(), ..Variables::default() };
        crate::fuzz::texts(&["x$(A)-$(B)", "$$(A) $$$(A)"], |text| {
            assert_eq!(variables.expand(&text.replace('$', "$$")), text);
            assert!(text.contains('$') || variables.expand(text) == text);
        });
    }
}
