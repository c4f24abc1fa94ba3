//! Reads a `ProviderConfig`'s spec, or names the field that is wrong.

use anyhow::{Context as _, Result, anyhow, ensure};
use ipnet::IpNet;
use reqwest::Url;

use super::object::{ProviderConfig, Spec};
use crate::cloud::gce::{
    api::{Link, Tenancy},
    ipam::{self, Ranges},
};

const POD_RANGES: &str = "spec.networkConfig.subnetInfo.podRanges";

/// Errors never quote `authSpec`.
pub fn tenancy(config: &ProviderConfig) -> Result<Tenancy> {
    let Spec { project_id, project_number, network_config: networks, auth, .. } = &config.spec;
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.:".contains(&byte);
    let is_project = project_id.starts_with(char::is_alphanumeric) && project_id.bytes().all(is_plain);
    ensure!(is_project || config.is_supervisor(), "spec.projectID: {project_id:?} is not the ID of a project");
    let network = link(&networks.network, "projects/PROJECT/global/networks/NAME");
    let subnetwork = link(&networks.subnet_info.subnetwork, "projects/PROJECT/regions/REGION/subnetworks/NAME");
    let auth = auth.as_ref().context("spec.authSpec: give it a tokenURL and a tokenBody")?;
    Ok(Tenancy {
        project: project_id.clone(),
        project_number: u64::try_from(*project_number).ok().filter(|number| *number > 0),
        network: network.context("spec.networkConfig.network")?,
        subnetwork: subnetwork.context("spec.networkConfig.subnetInfo.subnetwork")?,
        token_url: token_url(&auth.token_url, config.is_supervisor()).context("spec.authSpec.tokenURL")?,
        token_body: auth.token_body.clone(),
    })
}

/// `None` if the flags ask for no ranges.
pub fn pod_ranges(spec: &Spec, flags: &ipam::Flags) -> Result<Option<ipam::Settings>> {
    let without_ranges = flags.settings(&Ranges(Vec::new()));
    if matches!(without_ranges, Ok(None)) {
        return Ok(None);
    }
    let listed = spec.network_config.subnet_info.pod_ranges.iter().flatten().map(|range| &*range.cidr);
    for (index, text) in listed.clone().enumerate() {
        ensure!(text.parse::<IpNet>().is_ok(), "{POD_RANGES}[{index}].cidr: {text:?} is not like 10.64.0.0/14");
    }
    // The cloud's allocator cuts nothing from them.
    without_ranges.or_else(|_| {
        let ranges: Ranges = listed.collect::<Vec<_>>().join(",").parse().context(POD_RANGES)?;
        ensure!(!ranges.0.is_empty(), "{POD_RANGES}: give the range that Nodes' ranges are cut from");
        flags.settings(&ranges).map_err(|error| anyhow!("{POD_RANGES}: {}", error.root_cause()))
    })
}

fn link(text: &str, form: &str) -> Result<Option<Link>> {
    ensure!(text.is_empty() || fits(text, form), "{text:?} is not like {form}");
    Ok((!text.is_empty()).then(|| Link::from(text.to_owned())))
}

/// The instance's own token is sent there, so no other host or method will do.
fn token_url(text: &str, is_supervisor: bool) -> Result<Url> {
    let (owner, method) =
        if is_supervisor { ("clusters", ":generateToken") } else { ("tenants", ":generateTenantToken") };
    let form = format!("projects/NUMBER/locations/LOCATION/{owner}/NAME");
    let read = || {
        let (host, path) = text.strip_prefix("https://")?.strip_suffix(method)?.split_once('/')?;
        let is_stage = |stage: &str| stage.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let is_googles = host == "gkeauth.googleapis.com"
            || host.strip_suffix("gkeauth.sandbox.googleapis.com").is_some_and(is_stage);
        let is_method = fits(path, &form) || (path.starts_with('v') && fits(path, &format!("VERSION/{form}")));
        (is_googles && is_method).then(|| Url::parse(text).ok()).flatten()
    };
    read().with_context(|| format!("write it as https://gkeauth.googleapis.com/v1/{form}{method}"))
}

/// In `form`, `NUMBER` stands for digits and any other word in capitals for a name.
fn fits(path: &str, form: &str) -> bool {
    let part_fits = |(part, word): (&str, &str)| match word {
        _ if matches!(part, "" | "." | "..") => false,
        "NUMBER" => part.bytes().all(|byte| byte.is_ascii_digit()),
        _ if word.starts_with(char::is_uppercase) => {
            part.bytes().all(|byte| byte.is_ascii_graphic() && !b"%?#\\".contains(&byte))
        }
        _ => part == word,
    };
    path.split('/').count() == form.split('/').count() && path.split('/').zip(form.split('/')).all(part_fits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_comes_only_from_googles_method_for_that_kind_of_tenant() {
        let good = "https://gkeauth.googleapis.com/v1/projects/1/locations/l/tenants/t:generateTenantToken";
        let cluster = good.replace("tenants/t:generateTenantToken", "clusters/c:generateToken");
        assert!(token_url(&cluster, true).is_ok() && token_url(&cluster, false).is_err());
        assert!(token_url(good, true).is_err());
        for (from, to, is_good) in [
            ("/v1/", "/v1beta1/", true),
            ("/v1/", "/", true),
            ("gkeauth.", "staging-gkeauth.sandbox.", true),
            ("gkeauth.", "a.gkeauth.sandbox.", false),
            ("gkeauth.", "staging-gkeauth.", false),
            ("https", "http", false),
            (".com", ".com.example", false),
            (".com", ".com@example.test", false),
            (".com", ".com:8443", false),
            ("/v1/", "/other/", false),
            ("/1/", "/shop/", false),
            ("/l/", "/../", false),
            ("/t:", "/t?x=:", false),
            ("/t:", "/:", false),
            ("Token", "Token/", false),
        ] {
            let url = good.replace(from, to);
            assert_eq!(token_url(&url, false).is_ok(), is_good, "{url}");
        }
    }
}
