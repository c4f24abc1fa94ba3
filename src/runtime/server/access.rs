//! Leaves it to the API server to say who a caller is, and whether it may read a path.

use std::{collections::HashMap, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail};
use aws_lc_rs::digest::{self, SHA256};
use http::{StatusCode, header::AUTHORIZATION, request::Parts};
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewStatus, UserInfo},
    authorization::v1::SubjectAccessReview,
    core::v1::ConfigMap,
};
use parking_lot::Mutex;
use rustls::{
    RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, UnixTime, pem::PemObject as _},
    server::WebPkiClientVerifier,
};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};
use tracing::{debug, warn};

use super::listener::CallerChain;
use crate::runtime::{
    client::{Client, Resource},
    files,
    object::Object,
    x509::Certificate,
};

/// As in the Go programs. Refusals are not remembered, so that a new grant works at once.
const REMEMBER_FOR: Duration = Duration::from_secs(10);
const MAX_REMEMBERED: usize = 64;
/// Strangers can reach this port, and must not be able to flood the API server through it.
const MAX_REVIEWS_AT_ONCE: usize = 8;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);

type Refusal = (StatusCode, &'static str);

const UNAUTHORIZED: Refusal = (StatusCode::UNAUTHORIZED, "Unauthorized\n");
const FORBIDDEN: Refusal = (StatusCode::FORBIDDEN, "Forbidden: this needs the verb get on this non-resource URL\n");
const BUSY: Refusal = (StatusCode::TOO_MANY_REQUESTS, "Too many requests\n");
const UNDECIDED: Refusal = (StatusCode::INTERNAL_SERVER_ERROR, "The API server could not review this request\n");

/// Who may sign a caller's certificate.
pub enum ClientAuthorities {
    /// Those that the API server trusts.
    Published,
    File(PathBuf),
    Nobody,
}

pub struct Access {
    authenticator: Client,
    authorizer: Client,
    authorities: ClientAuthorities,
    reviews: Semaphore,
    /// When each recent caller was let in, by a hash of its request's path and credentials.
    allowed: Mutex<HashMap<Vec<u8>, Instant>>,
}

impl Access {
    pub fn new(client: Client) -> Self {
        Self::delegated(client.clone(), client, ClientAuthorities::Published)
    }

    pub fn delegated(authenticator: Client, authorizer: Client, authorities: ClientAuthorities) -> Self {
        Self {
            authenticator,
            authorizer,
            authorities,
            reviews: Semaphore::new(MAX_REVIEWS_AT_ONCE),
            allowed: Mutex::default(),
        }
    }

    pub async fn check(&self, request: &Parts) -> Result<(), Refusal> {
        let chain = request.extensions.get::<CallerChain>().map_or(&[][..], |chain| &chain.0);
        let (token, path) = (bearer_token(request), request.uri.path());
        if chain.is_empty() && token.is_none() {
            return Err(FORBIDDEN);
        }
        let parts = [path.as_bytes(), token.unwrap_or_default().as_bytes(), chain.first().map_or(&[], |leaf| leaf)];
        let caller = digest::digest(&SHA256, &parts.join(&b'\n')).as_ref().to_vec();
        if self.allowed.lock().get(&caller).is_some_and(|at| at.elapsed() < REMEMBER_FOR) {
            return Ok(());
        }

        let _turn = self.reviews.try_acquire().map_err(|_| BUSY)?;
        let review = async { self.authorize(&self.identify(chain, token).await.ok_or(UNAUTHORIZED)?, path).await };
        timeout(REVIEW_TIMEOUT, review).await.unwrap_or(Err(UNDECIDED))?;

        let mut allowed = self.allowed.lock();
        allowed.retain(|_, at| at.elapsed() < REMEMBER_FOR);
        if allowed.len() < MAX_REMEMBERED {
            allowed.insert(caller, Instant::now());
        }
        Ok(())
    }

    async fn identify(&self, chain: &[CertificateDer<'_>], token: Option<&str>) -> Option<UserInfo> {
        if let [leaf, intermediates @ ..] = chain {
            match self.holder_of(leaf, intermediates).await {
                Ok(user) => return Some(user),
                Err(error) => debug!(error = format!("{error:#}"), "not accepting a caller's certificate"),
            }
        }
        let review = json!({ "spec": { "token": token? } });
        let reply = self.authenticator.create(&Resource::of::<TokenReview>().collection(""), &review).await;
        match reply.and_then(|reply| reply.parse::<Object<IgnoredAny, TokenReviewStatus>>()) {
            Ok(Object { status, .. }) => status.user.filter(|_| status.authenticated == Some(true)),
            Err(error) => {
                warn!(%error, "cannot review a caller's token: that needs create on tokenreviews");
                None
            }
        }
    }

    async fn authorities(&self) -> Result<String> {
        match &self.authorities {
            ClientAuthorities::Published => {
                let published = Resource::of::<ConfigMap>().object("kube-system", "extension-apiserver-authentication");
                let published: Value = self.authenticator.get(&published).await?.parse()?;
                Ok(published["data"]["client-ca-file"].as_str().context("the cluster has no client CA")?.into())
            }
            ClientAuthorities::File(path) => Ok(files::read_text(path)?),
            ClientAuthorities::Nobody => bail!("no authority is trusted"),
        }
    }

    async fn holder_of(&self, leaf: &CertificateDer<'_>, intermediates: &[CertificateDer<'_>]) -> Result<UserInfo> {
        let authorities = self.authorities().await?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authorities.as_bytes()).flatten());
        let verifier =
            WebPkiClientVerifier::builder_with_provider(Arc::new(roots), Arc::new(default_provider())).build()?;
        verifier.verify_client_cert(leaf, intermediates, UnixTime::now())?;

        let subject = Certificate::from_der(leaf)?.subject;
        let groups = subject.organizations.into_iter().chain(["system:authenticated".into()]).collect();
        Ok(UserInfo { username: Some(subject.common_name), groups: Some(groups), ..UserInfo::default() })
    }

    async fn authorize(&self, user: &UserInfo, path: &str) -> Result<(), Refusal> {
        let review = json!({ "spec": {
            "user": user.username,
            "uid": user.uid,
            "groups": user.groups,
            "extra": user.extra,
            "nonResourceAttributes": { "verb": "get", "path": path },
        }});
        let reply = self.authorizer.create(&Resource::of::<SubjectAccessReview>().collection(""), &review).await;
        match reply.and_then(|reply| reply.parse::<Value>()) {
            Ok(review) if review["status"]["allowed"] == true => Ok(()),
            Ok(_) => Err(FORBIDDEN),
            Err(error) => {
                warn!(%error, "cannot review a caller's access: that needs create on subjectaccessreviews");
                Err(UNDECIDED)
            }
        }
    }
}

fn bearer_token(request: &Parts) -> Option<&str> {
    let (scheme, token) = request.headers.get(AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}
