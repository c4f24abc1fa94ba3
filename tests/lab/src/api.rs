//! A Kubernetes client for JSON values and URL paths.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use http::header::{AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, client::WantsClientCert};
use serde_json::Value;

use crate::object::{self, api_root, items, text};
use crate::runtime::{block_on, lock};
use crate::{Credential, Identity, Kubeconfig, PATIENCE, poll, yaml};

const JSON: &str = "application/json";

/// A refusal by the API server. Find it in an error with [`ApiError::code_of`].
#[derive(Debug)]
pub struct ApiError {
    pub code: u16,
    pub message: String,
}

impl ApiError {
    pub fn code_of(error: &anyhow::Error) -> Option<u16> {
        error.downcast_ref::<Self>().map(|refusal| refusal.code)
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.message, self.code)
    }
}

impl std::error::Error for ApiError {}

/// Paths may name a subresource and carry a query. Writes have the field manager `lab` unless they name another.
#[derive(Clone)]
pub struct Api {
    http: Client<HttpsConnector<HttpConnector>, String>,
    server: String,
    token: Option<String>,
    /// Discovery entries by API version and kind.
    resources: Arc<Mutex<HashMap<(String, String), Value>>>,
}

impl Api {
    pub fn new(config: &Kubeconfig) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(config.authority.as_bytes())?)?;
        let tls = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let (tls, token) = match &config.credential {
            Credential::Token(token) => (tls.with_no_client_auth(), Some(token.clone())),
            Credential::Certificate(identity) => (with_identity(tls, identity)?, None),
        };
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let https = HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http1().wrap_connector(tcp);
        // Well under the server's own 90 s, so that no request meets a connection that is being closed.
        let http = Client::builder(TokioExecutor::new()).pool_idle_timeout(Duration::from_secs(30)).build(https);
        Ok(Self { http, server: config.server.clone(), token, resources: Arc::default() })
    }

    pub fn get(&self, path: &str) -> Result<Option<Value>> {
        absent_as_none(self.request(Method::GET, path, JSON, None))
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(items(&self.request(Method::GET, path, JSON, None)?["items"]).to_vec())
    }

    /// Creates an object where its `apiVersion`, `kind` and namespace say.
    pub fn create(&self, object: &Value) -> Result<Value> {
        self.post(&self.collection_of(object)?, object)
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.request(Method::POST, path, JSON, Some(body))
    }

    pub fn replace(&self, path: &str, object: &Value) -> Result<Value> {
        self.request(Method::PUT, path, JSON, Some(object))
    }

    /// A JSON merge patch.
    pub fn patch(&self, path: &str, changes: &Value) -> Result<Value> {
        self.request(Method::PATCH, path, "application/merge-patch+json", Some(changes))
    }

    pub fn patch_as(&self, manager: &str, path: &str, changes: &Value) -> Result<Value> {
        self.patch(&format!("{path}?fieldManager={manager}"), changes)
    }

    /// A forced server-side apply.
    pub fn apply(&self, object: &Value) -> Result<Value> {
        self.apply_as("lab", object)
    }

    pub fn apply_as(&self, manager: &str, object: &Value) -> Result<Value> {
        let path = format!("{}?fieldManager={manager}&force=true", self.path_of(object)?);
        self.request(Method::PATCH, &path, "application/apply-patch+yaml", Some(object))
    }

    /// Applies each document in turn, and waits until the CRDs among them are served.
    pub fn apply_yaml(&self, documents: &str) -> Result<()> {
        for document in yaml::documents(documents)? {
            self.apply(&document)?;
            if document["kind"] == "CustomResourceDefinition" {
                self.wait_served(&document)?;
            }
        }
        Ok(())
    }

    /// Tells whether there was anything to delete.
    pub fn delete(&self, path: &str) -> Result<bool> {
        Ok(absent_as_none(self.request(Method::DELETE, path, JSON, None))?.is_some())
    }

    /// The URL path of an object, from discovery.
    pub fn path_of(&self, object: &Value) -> Result<String> {
        Ok(format!("{}/{}", self.collection_of(object)?, object::name(object)))
    }

    fn collection_of(&self, object: &Value) -> Result<String> {
        let api_version = text(&object["apiVersion"]);
        let resource = self.discover(api_version, text(&object["kind"]))?;
        let (root, plural) = (api_root(api_version), text(&resource["name"]));
        if resource["namespaced"] == true {
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
            Ok(format!("{root}/namespaces/{namespace}/{plural}"))
        } else {
            Ok(format!("{root}/{plural}"))
        }
    }

    fn discover(&self, api_version: &str, kind: &str) -> Result<Value> {
        let key = (api_version.to_owned(), kind.to_owned());
        if let Some(resource) = lock(&self.resources).get(&key) {
            return Ok(resource.clone());
        }
        let listing = self.get(&api_root(api_version))?.unwrap_or_default();
        let resource = items(&listing["resources"])
            .iter()
            .find(|resource| resource["kind"] == kind && !text(&resource["name"]).contains('/'))
            .with_context(|| format!("the server has no kind {kind:?} in {api_version:?}"))?;
        lock(&self.resources).insert(key, resource.clone());
        Ok(resource.clone())
    }

    fn wait_served(&self, crd: &Value) -> Result<()> {
        let spec = &crd["spec"];
        for version in items(&spec["versions"]).iter().filter(|version| version["served"] == true) {
            let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
            poll(PATIENCE, || self.discover(&api_version, text(&spec["names"]["kind"])).ok())
                .with_context(|| format!("the CRD {} was never served", object::name(crd)))?;
        }
        Ok(())
    }

    /// Any other request. A reply that is not JSON comes back as a string.
    pub fn request(&self, method: Method, path: &str, content_type: &str, body: Option<&Value>) -> Result<Value> {
        let action = format!("{method} {path}");
        let exchange = async { read_json(self.send(method, path, content_type, body).await?).await };
        block_on(async { tokio::time::timeout(PATIENCE, exchange).await? }).context(action)
    }

    /// Sends somebody else's request, headers and all, and gives the reply whatever its status.
    pub(crate) async fn pass_on(&self, mut request: Request<String>) -> Result<Response<Incoming>> {
        let path = request.uri().path_and_query().context("the request has no path")?;
        *request.uri_mut() = format!("{}{path}", self.server).parse()?;
        Ok(self.http.request(request).await?)
    }

    pub(crate) async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<Response<Incoming>> {
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.server))
            .header(CONTENT_TYPE, content_type)
            .header(USER_AGENT, "lab");
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let response = self.http.request(request.body(body.map(Value::to_string).unwrap_or_default())?).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let code = response.status().as_u16();
        let status = read_json(response).await?;
        Err(ApiError { code, message: text(status.get("message").unwrap_or(&status)).to_owned() }.into())
    }
}

async fn read_json(response: Response<Incoming>) -> Result<Value> {
    let body = response.into_body().collect().await?.to_bytes();
    Ok(serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into()))
}

fn absent_as_none(reply: Result<Value>) -> Result<Option<Value>> {
    match reply {
        Err(error) if ApiError::code_of(&error) == Some(404) => Ok(None),
        reply => reply.map(Some),
    }
}

pub(crate) fn with_identity(
    tls: ConfigBuilder<ClientConfig, WantsClientCert>,
    identity: &Identity,
) -> Result<ClientConfig> {
    let chain = CertificateDer::pem_slice_iter(identity.certificate.as_bytes()).collect::<Result<_, _>>()?;
    Ok(tls.with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?)?)
}
