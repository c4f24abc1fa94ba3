//! Finds what carries a Service's tag. New Services that arrive together share one listing of the cluster's tag.

use std::{cell::Cell, time::Duration};

use anyhow::Result;
use futures::future::try_join_all;

use super::{
    ID_LABEL, Request,
    tags::{CLUSTER, OWNER},
};
use crate::cloud::{alibaba::api::Pool, service::Service};

/// A longer listing costs several calls, and an item may slip between its pages.
const PAGE: usize = 100;
/// Little beside the time that a load balancer takes to make.
const GATHER: Duration = Duration::from_millis(300);

pub struct ByTag<Item> {
    pool: Pool<String, Item>,
    is_cluster_crowded: Cell<bool>,
}

impl<Item> Default for ByTag<Item> {
    fn default() -> Self {
        Self { pool: Pool::new(PAGE).gathering(GATHER), is_cluster_crowded: Cell::new(false) }
    }
}

impl<Item: Clone> ByTag<Item> {
    /// What `list` gives for a tag's key and value, among which the caller must pick its own.
    pub async fn candidates(
        &self,
        request: &Request<'_>,
        list: impl AsyncFn(&str, &str) -> Result<Vec<Item>>,
    ) -> Result<Vec<Item>> {
        if !is_new(request.service) || self.is_cluster_crowded.get() {
            return list(OWNER, &request.default_name).await;
        }
        let read = async |names: Vec<String>| {
            if names.len() > 1 {
                let all = list(CLUSTER, request.owner.cluster).await?;
                if all.len() <= PAGE {
                    return Ok(all);
                }
                self.is_cluster_crowded.set(true);
            }
            Ok(try_join_all(names.iter().map(|name| list(OWNER, name))).await?.concat())
        };
        Ok(self.pool.ask(std::slice::from_ref(&request.default_name), read).await?.to_vec())
    }
}

/// Whatever an unfinished pass made for such a Service has both tags. An older load balancer may lack the cluster's.
fn is_new(service: &Service) -> bool {
    service.is_load_balancer()
        && !service.is_deleting()
        && service.ingress.is_empty()
        && !service.labels.contains_key(ID_LABEL)
}
