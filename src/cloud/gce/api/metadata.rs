//! The metadata server of the instance that the process runs on.

use std::{env, time::Duration};

use anyhow::{Context as _, Result, ensure};
use reqwest::{Client, Response, Url};

use super::{Error, transport};
use crate::runtime::{backoff::Backoff, flags::given};

const HOST_VARIABLE: &str = "GCE_METADATA_HOST";
pub const DEFAULT_HOST: &str = "169.254.169.254";
const TIMEOUT: Duration = Duration::from_secs(15);
/// The server can be a moment late on a new instance.
const RETRIES: u32 = 5;

#[derive(Clone)]
pub struct Metadata {
    http: Client,
    root: Url,
}

impl Metadata {
    pub fn new(http: Client) -> Result<Self> {
        let host: String = given(env::var(HOST_VARIABLE).ok()).unwrap_or_else(|| DEFAULT_HOST.into());
        let root = format!("http://{host}/computeMetadata/v1/").parse();
        Ok(Self {
            http,
            root: root.with_context(|| format!("{HOST_VARIABLE} must be a host, with or without a port"))?,
        })
    }

    pub async fn get(&self, key: &str) -> Result<Response, Error> {
        let request = self.http.get(format!("{}{key}", self.root));
        transport::send(request.header("metadata-flavor", "Google").timeout(TIMEOUT)).await
    }

    /// The last part of a value such as `projects/123/zones/NAME`, which stands in for `setting` of gce.conf.
    pub async fn name(&self, key: &str, setting: &str) -> Result<String> {
        let (mut backoff, mut retries) = (Backoff::new(Duration::from_millis(100), TIMEOUT), 0..RETRIES);
        let value = loop {
            match async { transport::bytes(self.get(key).await?).await }.await {
                Err(error) if error.is_passing() && retries.next().is_some() => backoff.wait().await,
                outcome => break outcome,
            }
        };
        let hint = format!("set {setting} in gce.conf, or let the process read {key} from the metadata server");
        let value = value.with_context(|| hint.clone())?;
        let name = String::from_utf8_lossy(&value).trim().rsplit('/').next().unwrap_or_default().to_owned();
        ensure!(!name.is_empty(), "{hint}: it is empty");
        Ok(name)
    }
}
