//! Each tenant's first round, for a plan.

use futures::{StreamExt as _, stream};

use super::{Charter, Tenant, Tenants, object::KIND, record};
use crate::plan::{Cause, Report};

const TENANTS_AT_ONCE: usize = 8;

impl Tenants<'_> {
    pub async fn once(&self, report: &Report, loops: impl AsyncFn(&Tenant)) {
        let charters = stream::iter(self.charters().await.into_values());
        charters.for_each_concurrent(TENANTS_AT_ONCE, async |charter| self.plan(&charter, report, &loops).await).await;
    }

    async fn plan(&self, charter: &Charter, report: &Report, loops: &impl AsyncFn(&Tenant)) {
        let config = &charter.config;
        let cause = Cause::new(KIND, &config.metadata.name);
        if let Some(change) = record::finalizer_change(config) {
            report.change(&cause, change);
        }
        if config.metadata.is_deleting() {
            return;
        }
        let trouble = match self.connect(charter).await {
            Ok((tenant, lasting)) => {
                Box::pin(loops(&tenant)).await;
                lasting
            }
            Err(trouble) if trouble.is_in_the_spec() => Some(trouble),
            Err(trouble) => {
                return report
                    .unread(format_args!("{KIND} {}", config.metadata.name), anyhow::anyhow!(trouble.message));
            }
        };
        if let Some((change, _)) = record::condition_change(config, trouble.as_ref()) {
            report.change(&cause, change);
        } else if let Some(trouble) = trouble {
            report.note(&cause, trouble.message);
        }
    }
}
