//! The settings in gce.conf.

mod syntax;

use std::path::Path;

use anyhow::{Context as _, Result, bail};
use reqwest::Url;
use tracing::warn;

use self::syntax::Entry;
use crate::runtime::{files, flags::given};

/// Has no `Debug`: the token's URL and body are secrets.
#[derive(Clone, Default, PartialEq)]
pub struct Config {
    pub project_id: Option<String>,
    pub network_project_id: Option<String>,
    pub local_zone: Option<String>,
    /// `multizone` or `regional`.
    pub spans_zones: bool,
    pub network_name: Option<String>,
    pub subnetwork_name: Option<String>,
    pub node_tags: Vec<String>,
    /// `stack-type = IPV6`.
    pub prefers_ipv6: bool,
    pub secondary_range_name: Option<String>,
    pub api_endpoint: Option<Url>,
    pub token_source: TokenSource,
    pub token_body: String,
    /// Whether `token_source` is an operator's own, which then stands in for tenants' tokens too.
    pub is_operators: bool,
    pub alpha_features: Vec<String>,
}

#[derive(Clone, Default, PartialEq)]
pub enum TokenSource {
    #[default]
    Metadata,
    Url(Url),
    ApplicationDefault,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let config = files::read_text(path).map_err(Into::into).and_then(|text| Self::parse(&text));
        config.with_context(|| format!("read --cloud-config {}", path.display()))
    }

    pub fn has_alpha_feature(&self, name: &str) -> bool {
        self.alpha_features.iter().any(|held| held == name)
    }

    fn parse(text: &str) -> Result<Self> {
        let (mut config, mut multizone, mut regional) = (Self::default(), false, false);
        let (mut endpoint, mut token_url) = (None, None);
        for entry in syntax::parse(text)? {
            let Entry { line, section, key, .. } = &entry;
            let mut set = || {
                match (section.as_str(), key.as_str()) {
                    ("global", "project-id") => config.project_id = entry.text()?,
                    ("global", "network-project-id") => config.network_project_id = entry.text()?,
                    ("global", "local-zone") => config.local_zone = entry.text()?,
                    ("global", "multizone") => multizone = entry.switch()?,
                    ("global", "regional") => regional = entry.switch()?,
                    ("global", "network-name") => config.network_name = entry.text()?,
                    ("global", "subnetwork-name") => config.subnetwork_name = entry.text()?,
                    ("global", "node-tags") => entry.extend(&mut config.node_tags),
                    ("global", "stack-type") => config.prefers_ipv6 = entry.text()?.as_deref() == Some("IPV6"),
                    ("global", "secondary-range-name") => config.secondary_range_name = entry.text()?,
                    ("global", "api-endpoint") => endpoint = entry.text()?,
                    ("global", "token-url") => token_url = entry.text()?,
                    ("global", "token-body") => config.token_body = entry.text()?.unwrap_or_default(),
                    ("global", "alpha-features") => entry.extend(&mut config.alpha_features),
                    // Listings name the very instances that they are after, and nothing calls the container API.
                    ("global", "node-instance-prefix" | "container-api-endpoint") => {}
                    _ => warn!(line, section, key, "ignoring an unknown setting in gce.conf"),
                }
                anyhow::Ok(())
            };
            set().with_context(|| format!("line {line}: {key}"))?;
        }
        config.spans_zones = multizone || regional;
        config.api_endpoint = endpoint.as_deref().map(url).transpose().context("api-endpoint")?;
        config.token_source = match token_url.as_deref() {
            None => TokenSource::Metadata,
            Some("nil") => TokenSource::ApplicationDefault,
            Some(text) => TokenSource::Url(url(text).context("token-url")?),
        };
        Ok(config)
    }
}

fn url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.context("write a URL that starts with https://")
}

impl Entry {
    fn text(&self) -> Result<Option<String>> {
        Ok(given(Some(self.value.clone().context("write `=` and a value after it")?)))
    }

    fn switch(&self) -> Result<bool> {
        match self.value.as_deref().map(str::to_ascii_lowercase).as_deref() {
            None | Some("true" | "yes" | "on" | "1") => Ok(true),
            Some("false" | "no" | "off" | "0") => Ok(false),
            Some(_) => bail!("write true or false"),
        }
    }

    /// A key with no `=` empties the list.
    fn extend(&self, list: &mut Vec<String>) {
        match &self.value {
            Some(value) => list.extend(given(Some(value.clone()))),
            None => list.clear(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "[global]\nproject-id = p\nmultizone = true\nnode-tags = a\nnode-tags = b,c\ntoken-url = nil\n";

    #[test]
    fn a_file_means_the_same_however_it_is_saved() {
        let clean = Config::parse(CLEAN).unwrap();
        assert_eq!((clean.project_id.as_deref(), clean.spans_zones), (Some("p"), true));
        assert_eq!(clean.node_tags, ["a", "b,c"]);
        for text in [
            CLEAN.replace('\n', "\r\n"),
            format!("\u{feff}{}", CLEAN.trim_end()),
            CLEAN.replace('\n', " \t; note \"\n\n  # another\n\t"),
            CLEAN.replace("[global]", "[ Global ]").replace("project-id = p", "Project-ID=\"p\""),
            CLEAN.replace("multizone = true", "regional\nmultizone = Off"),
            CLEAN.replace("[global]", "[global]\nproject-id = old\nnode-tags = old\nnode-tags\nnew-key = 1"),
            format!("{CLEAN}[other]\nproject-id = q\n[global \"sub\"]\nproject-id = q\n"),
        ] {
            assert!(Config::parse(&files::decode(text.as_bytes()).unwrap()).unwrap() == clean, "{text:?}");
        }
    }

    #[test]
    fn a_mistake_is_named_and_its_value_is_not() {
        for (line, named) in [
            ("multizone = s3cret", "line 2: multizone: write true or false"),
            ("project-id", "line 2: project-id: write `=`"),
            ("token-url = s3cret", "token-url: write a URL"),
            ("token-body = \"s3cret", "line 2: a quote is not closed"),
            ("token_body = s3cret", "line 2: write token_body as token-body"),
        ] {
            let error = format!("{:#}", Config::parse(&format!("[global]\n{line}\n")).err().unwrap());
            assert!(error.starts_with(named) && !error.contains("s3cret"), "{error}");
        }
    }

    #[test]
    fn fuzz_line_breaks_make_no_difference() {
        crate::fuzz::texts(
            &[CLEAN, "[global]\ntoken-body = \"{\\\"a\\\":1}\" ; note\nregional\nnetwork-name = a\\\nb\n"],
            |text| {
                let text = text.replace('\r', "");
                assert!(Config::parse(&text).ok() == Config::parse(&text.replace('\n', "\r\n")).ok());
            },
        );
    }
}
