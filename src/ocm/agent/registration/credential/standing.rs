//! What `/healthz` says of the hub credential.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::HubCredential;

#[derive(Default)]
pub struct Standing {
    joined: OnceLock<Arc<HubCredential>>,
    remark: Mutex<String>,
}

impl Standing {
    pub fn joined(&self, credential: Arc<HubCredential>) {
        let _ = self.joined.set(credential);
        self.remark("");
    }

    /// Says what the agent is waiting for, or nothing.
    pub fn remark(&self, remark: &str) {
        remark.clone_into(&mut self.remark.lock());
    }

    /// Fails only where a restart helps: the credential has been valid, and no longer is.
    pub fn verdict(&self) -> Result<Option<String>, String> {
        let remark = Some(self.remark.lock().clone()).filter(|remark| !remark.is_empty());
        match self.joined.get().map(|credential| credential.check()) {
            Some(Err(reason)) => {
                Err([Some(format!("{reason:#}")), remark].into_iter().flatten().collect::<Vec<_>>().join("; "))
            }
            _ => Ok(remark),
        }
    }
}
