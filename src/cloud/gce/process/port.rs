//! The HTTPS port. The API server judges each caller, except on the paths that are always allowed.

use std::{
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context as _, Result, bail};
use axum::{
    extract::{Request, State},
    middleware::{self, Next},
    response::{IntoResponse as _, Response},
};
use tokio::task::JoinSet;

use crate::runtime::{
    client::{Client, Connection, DEFAULT_USER_AGENT, Source},
    files,
    flags::given,
    server::{self, Access, ClientAuthorities, Health, Listener},
    shutdown::Shutdown,
    tls::{self, CertificateFiles, ServerTls},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Health and metrics port")]
#[group(id = "gce-port")]
pub struct Flags {
    /// Address of the HTTPS port
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    bind_address: IpAddr,
    /// The HTTPS port; 0 turns it off
    #[arg(long, value_name = "PORT", default_value_t = 10258)]
    secure_port: u16,
    /// The certificate to serve [default: a self-signed one]
    #[arg(long, value_name = "FILE")]
    tls_cert_file: Option<String>,
    /// Its key
    #[arg(long, value_name = "FILE")]
    tls_private_key_file: Option<String>,
    /// A folder whose cloud-controller-manager.crt and .key are served, if they exist
    #[arg(long, value_name = "DIR")]
    cert_dir: Option<String>,
    #[command(flatten)]
    pub tls: tls::Flags,
    /// Paths that anyone may read; a `*` at the end of one stands for any text
    #[arg(long, value_name = "PATHS", default_value = "/healthz,/readyz,/livez", value_delimiter = ',')]
    authorization_always_allow_paths: Vec<String>,
    /// Kubeconfig for asking who a caller is [default: the process's own]
    #[arg(long, value_name = "FILE")]
    authentication_kubeconfig: Option<String>,
    /// Kubeconfig for asking what a caller may read [default: the process's own]
    #[arg(long, value_name = "FILE")]
    authorization_kubeconfig: Option<String>,
    /// Authorities for callers' certificates [default: the cluster's]
    #[arg(long, value_name = "FILE")]
    client_ca_file: Option<String>,
    /// Do not take the cluster's authorities for callers' certificates
    #[arg(long)]
    authentication_skip_lookup: bool,
}

struct Guard {
    access: Access,
    open_paths: Vec<String>,
}

impl Flags {
    pub fn is_on(&self) -> bool {
        self.secure_port != 0
    }

    /// The kubeconfigs with which callers are judged, if they are not the process's own.
    pub fn delegates(&self) -> impl Iterator<Item = (&'static str, PathBuf)> {
        [("authentication", &self.authentication_kubeconfig), ("authorization", &self.authorization_kubeconfig)]
            .into_iter()
            .filter_map(|(purpose, path)| Some((purpose, given(path.clone())?)))
    }

    /// Returns once the port is open.
    pub async fn serve(self, own: Client, shutdown: &Shutdown, tasks: &mut JoinSet<Infallible>) -> Result<()> {
        if !self.is_on() {
            return Ok(());
        }
        let files = self.certificate_files()?;
        let pair = files.as_ref().map_or_else(tls::self_signed, CertificateFiles::load)?;
        let tls = Arc::new(ServerTls::new(self.tls.profile()?, pair));
        if let Some(files) = files {
            let tls = tls.clone();
            tasks.spawn(files.follow(move |pair| tls.set_certificate(pair)));
        }

        let health = Health::default();
        health.unready_at(shutdown);
        let address = SocketAddr::new(self.bind_address, self.secure_port).to_string();
        let guard = middleware::from_fn_with_state(Arc::new(self.guard(own).await?), admit);
        tasks.spawn(Listener::bind(&address).await?.serve(server::routes(health, None).layer(guard), Some(tls)));
        Ok(())
    }

    pub fn certificate_files(&self) -> Result<Option<CertificateFiles>> {
        match (given(self.tls_cert_file.clone()), given(self.tls_private_key_file.clone())) {
            (Some(certificate), Some(key)) => Ok(Some(CertificateFiles::new(certificate, key))),
            (None, None) => {
                let stem = given::<PathBuf>(self.cert_dir.clone()).map(|dir| dir.join("cloud-controller-manager"));
                let files =
                    stem.map(|stem| CertificateFiles::new(stem.with_extension("crt"), stem.with_extension("key")));
                Ok(files.filter(CertificateFiles::exist))
            }
            _ => bail!("give --tls-cert-file and --tls-private-key-file together"),
        }
    }

    pub fn authorities(&self) -> Result<ClientAuthorities> {
        Ok(match given::<PathBuf>(self.client_ca_file.clone()) {
            Some(path) => {
                files::read_text(&path).with_context(|| format!("read --client-ca-file {}", path.display()))?;
                ClientAuthorities::File(path)
            }
            None if self.authentication_skip_lookup => ClientAuthorities::Nobody,
            None => ClientAuthorities::Published,
        })
    }

    async fn guard(self, own: Client) -> Result<Guard> {
        let client = async |kubeconfig| match given::<PathBuf>(kubeconfig) {
            Some(path) => Connection::open(Source::file(&path)).await.map(|it| it.client(DEFAULT_USER_AGENT, None)),
            None => Ok(own.clone()),
        };
        let authorities = self.authorities()?;
        let authenticator = client(self.authentication_kubeconfig).await.context("--authentication-kubeconfig")?;
        let authorizer = client(self.authorization_kubeconfig).await.context("--authorization-kubeconfig")?;
        let access = Access::delegated(authenticator, authorizer, authorities);
        Ok(Guard { access, open_paths: self.authorization_always_allow_paths })
    }
}

async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    if !guard.open_paths.iter().any(|pattern| covers(pattern, head.uri.path()))
        && let Err(refusal) = guard.access.check(&head).await
    {
        return refusal.into_response();
    }
    next.run(Request::from_parts(head, body)).await
}

fn covers(pattern: &str, path: &str) -> bool {
    let (pattern, path) = (pattern.trim_start_matches('/'), path.trim_start_matches('/'));
    pattern.strip_suffix('*').map_or(pattern == path, |start| path.starts_with(start))
}
