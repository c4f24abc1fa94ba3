//! Where a connection's address and credentials come from, and reading them afresh.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, anyhow, bail};
use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use kube::{Config, config::Kubeconfig};
use secrecy::ExposeSecret as _;
use serde_json::json;

use super::kubeconfig;
use crate::runtime::{files, flags::given, pod, read_only};

#[derive(Clone)]
pub enum Source {
    /// Kubeconfig files, merged in order.
    Files(Vec<PathBuf>),
    InCluster,
    /// A Secret's kubeconfig. The pair beside it stands in for files that the kubeconfig names or lacks.
    Secret {
        kubeconfig: Vec<u8>,
        certificate: Option<Vec<u8>>,
        key: Option<Vec<u8>>,
    },
    /// Another source's credentials, for a server at another address. As in client-go, a pod's account is not used.
    Redirected {
        source: Box<Source>,
        server: String,
    },
    /// Another source's server, without its credentials.
    Anonymous(Box<Source>),
}

/// Everything that a source's files held at one moment.
pub struct Settings {
    /// With no client certificate, token file or proxy: those are the fields below.
    pub config: Config,
    pub credentials: Credentials,
    pub proxy_url: Option<String>,
}

/// The parts that are rotated under a running process.
#[derive(Default, PartialEq)]
pub struct Credentials {
    pub authorities: Option<Vec<u8>>,
    pub certificate: Option<Vec<u8>>,
    pub key: Option<Vec<u8>>,
    pub token: Option<String>,
}

impl Source {
    pub fn file(path: &Path) -> Self {
        Self::Files(vec![path.to_owned()])
    }

    /// `--kubeconfig`, else `KUBECONFIG`, else the pod's service account. `~/.kube/config` serves only a process that
    /// cannot write: a controller must not start on whichever cluster its operator last looked at.
    pub fn choose(flag: Option<&Path>) -> Self {
        if let Some(path) = flag {
            return Self::file(path);
        }
        let listed = env::var_os("KUBECONFIG").unwrap_or_default();
        let paths: Vec<_> = env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty()).collect();
        if !paths.is_empty() {
            return Self::Files(paths);
        }
        let may_use_home = read_only::is_on() && env::var_os("KUBERNETES_SERVICE_HOST").is_none();
        let home = env::home_dir().map(|home| home.join(".kube/config")).filter(|file| may_use_home && file.exists());
        home.map_or(Self::InCluster, |file| Self::file(&file))
    }

    /// [`Self::choose`], for a flag whose empty value stands for none.
    pub fn from_flag(flag: Option<String>) -> Self {
        Self::choose(given::<PathBuf>(flag).as_deref())
    }

    pub fn load(&self) -> Result<Settings> {
        match self {
            Self::Files(paths) => {
                let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
                load_files(paths).with_context(|| format!("load kubeconfig {}", names.join(", ")))
            }
            Self::InCluster => load_in_cluster(),
            Self::Secret { kubeconfig, certificate, key } => {
                load_secret(kubeconfig, certificate.as_deref(), key.as_deref())
            }
            Self::Redirected { source, server } => {
                let url = if server.contains("://") { server.clone() } else { format!("https://{server}") };
                let cluster_url = url.parse().with_context(|| format!("{server:?} is not a server's URL"))?;
                if matches!(**source, Self::InCluster) {
                    return Ok(Settings {
                        config: Config::new(cluster_url),
                        credentials: Credentials::default(),
                        proxy_url: None,
                    });
                }
                let settings = source.load()?;
                let mut config = settings.config;
                config.cluster_url = cluster_url;
                Ok(Settings { config, ..settings })
            }
            Self::Anonymous(source) => {
                let Settings { mut config, credentials, proxy_url } = source.load()?;
                config.auth_info = kube::config::AuthInfo::default();
                let credentials = Credentials { authorities: credentials.authorities, ..Credentials::default() };
                Ok(Settings { config, credentials, proxy_url })
            }
        }
    }
}

fn load_in_cluster() -> Result<Settings> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let (Some(host), Some(port)) = (variable("KUBERNETES_SERVICE_HOST"), variable("KUBERNETES_SERVICE_PORT")) else {
        bail!("this is not a pod: pass --kubeconfig or set KUBECONFIG");
    };
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let file = |name| pod::service_account_dir().join(name).display().to_string();
    let cluster = json!({ "server": format!("https://{host}:{port}"), "certificate-authority": file("ca.crt") });
    let kubeconfig = serde_json::from_value(json!({
        "current-context": "pod",
        "contexts": [{ "name": "pod", "context": { "cluster": "pod", "user": "pod" } }],
        "clusters": [{ "name": "pod", "cluster": cluster }],
        "users": [{ "name": "pod", "user": { "tokenFile": file("token") } }],
    }))?;
    settings_of(kubeconfig).context("use the pod's service account (mount it, or pass --kubeconfig)")
}

fn load_files(paths: &[PathBuf]) -> Result<Settings> {
    let mut merged = Kubeconfig::default();
    // As with kubectl, a list may name files that are not there.
    for path in paths.iter().filter(|path| paths.len() == 1 || path.exists()) {
        merged = merged.merge(kubeconfig::read(path)?)?;
    }
    settings_of(merged)
}

fn load_secret(kubeconfig: &[u8], certificate: Option<&[u8]>, key: Option<&[u8]>) -> Result<Settings> {
    let mut kubeconfig = kubeconfig::parse(&files::decode(kubeconfig)?, Path::new(""))?;
    for user in kubeconfig.auth_infos.iter_mut().flat_map(|named| &mut named.auth_info) {
        if user.client_certificate_data.as_ref().is_none_or(String::is_empty) {
            user.client_certificate_data = certificate.map(|pem| BASE64.encode(pem));
        }
        if user.client_key_data.as_ref().is_none_or(|data| data.expose_secret().is_empty()) {
            user.client_key_data = key.map(|pem| BASE64.encode(pem).into());
        }
    }
    if read_only::is_on() {
        // This may be an operator's own machine.
        kubeconfig::confine(&mut kubeconfig, &pod::copy().unwrap_or_else(|| "/dev/null".into()))?;
    }
    settings_of(kubeconfig)
}

fn settings_of(kubeconfig: Kubeconfig) -> Result<Settings> {
    let (_, cluster) = current_cluster(&kubeconfig)?;
    let proxy_url = cluster.proxy_url.clone();
    let authorities =
        data_or_file(cluster.certificate_authority_data.as_deref(), cluster.certificate_authority.as_deref())?;

    let mut config = Config::try_from(kubeconfig).map_err(|error| without_excerpt(&error))?;
    let user = &mut config.auth_info;
    let (certificate_data, key_data) = (user.client_certificate_data.take(), user.client_key_data.take());
    let key_data = key_data.as_ref().map(secrecy::ExposeSecret::expose_secret);
    let credentials = Credentials {
        authorities,
        certificate: data_or_file(certificate_data.as_deref(), user.client_certificate.take().as_deref())?,
        key: data_or_file(key_data, user.client_key.take().as_deref())?,
        token: read_token(user.token_file.take())?
            .or_else(|| user.token.take().map(|token| token.expose_secret().trim().to_owned())),
    };
    Ok(Settings { config, credentials, proxy_url })
}

/// The name and entry of the cluster that the current context selects.
pub fn current_cluster(kubeconfig: &Kubeconfig) -> Result<(&str, &kube::config::Cluster)> {
    let Some(current) = kubeconfig.current_context.as_ref().filter(|name| !name.is_empty()) else {
        bail!("current-context is not set");
    };
    let context = kubeconfig.contexts.iter().find(|context| &context.name == current);
    let name = &context
        .and_then(|named| named.context.as_ref())
        .with_context(|| format!("current-context {current:?} is not among the contexts"))?
        .cluster;
    let cluster = kubeconfig.clusters.iter().find(|cluster| &cluster.name == name);
    Ok((
        name,
        cluster
            .and_then(|named| named.cluster.as_ref())
            .with_context(|| format!("cluster {name:?} is not among the clusters"))?,
    ))
}

/// Parse errors quote the lines around the fault, and those may hold a credential.
pub fn without_excerpt(error: &dyn std::error::Error) -> anyhow::Error {
    anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}

fn data_or_file(base64: Option<&str>, path: Option<&str>) -> Result<Option<Vec<u8>>> {
    if let Some(text) = base64.filter(|text| !text.is_empty()) {
        let packed: String = text.split_whitespace().collect();
        return BASE64.decode(packed).map(Some).map_err(|_| anyhow!("a `-data` field is not base64"));
    }
    path.map(|path| fs::read(path).with_context(|| format!("read {path}"))).transpose()
}

fn read_token(path: Option<String>) -> Result<Option<String>> {
    let read = |path: String| files::read_text(path.as_ref()).with_context(|| format!("read the token in {path}"));
    Ok(path.map(read).transpose()?.map(|token| token.trim().to_owned()))
}
