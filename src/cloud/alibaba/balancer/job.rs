//! What a product is handed for one pass over one Service: the request, and the means to report on it.

use std::{collections::BTreeSet, ops::Deref};

use anyhow::Result;
use futures::{StreamExt as _, stream};

use super::{Finding, Kind, Request, backends::Host, precheck::Precheck};
use crate::{
    cloud::{alibaba::account::Account, service::Pass},
    plan::Change,
};

pub struct Job<'a> {
    pub account: &'a Account,
    request: Request<'a>,
    pass: &'a dyn Witness,
    precheck: &'a Precheck,
}

/// A [`Pass`] without its lifetime, which would otherwise be part of every signature.
trait Witness {
    fn admits(&self, change: Change) -> bool;
    fn warn(&self, reason: &'static str, note: String);
    fn held_backends(&self, removed: &[&str], staying: Option<usize>) -> BTreeSet<String>;
}

impl Witness for Pass<'_, Host> {
    fn admits(&self, change: Change) -> bool {
        Pass::admits(self, change)
    }

    fn warn(&self, reason: &'static str, note: String) {
        Pass::warn(self, reason, note);
    }

    fn held_backends(&self, removed: &[&str], staying: Option<usize>) -> BTreeSet<String> {
        Pass::held_backends(self, removed, staying)
    }
}

impl<'a> Job<'a> {
    pub(super) fn new(kind: Kind, pass: &'a Pass<'_, Host>, account: &'a Account, precheck: &'a Precheck) -> Self {
        let request = Request::new(kind, &pass.service, &account.cluster_id, account.defaults_to_eni);
        Self { account, request, pass, precheck }
    }

    /// Logs a change, and says whether to make it. A dry run says no, and puts `finding` in its report.
    #[must_use]
    pub fn admits(&self, change: Change, finding: impl Into<Option<Finding>>) -> bool {
        let is_admitted = self.pass.admits(change);
        if let Some(finding) = finding.into().filter(|_| !is_admitted) {
            self.precheck.note(self.kind, self.service, finding);
        }
        is_admitted
    }

    pub fn warn(&self, reason: &'static str, note: impl Into<String>) {
        self.pass.warn(reason, note.into());
    }

    pub fn held_backends(&self, removed: &[&str], staying: Option<usize>) -> BTreeSet<String> {
        self.pass.held_backends(removed, staying)
    }

    /// Runs `--max-concurrent-actions` at once, and all to their end. Gives the results in order, or the first error.
    pub async fn in_parallel<T>(
        &self,
        work: impl IntoIterator<Item = impl Future<Output = Result<T>>>,
    ) -> Result<Vec<T>> {
        let outcomes: Vec<_> = stream::iter(work).buffered(self.account.limits.actions.max(1)).collect().await;
        outcomes.into_iter().collect()
    }
}

impl<'a> Deref for Job<'a> {
    type Target = Request<'a>;

    fn deref(&self) -> &Request<'a> {
        &self.request
    }
}
