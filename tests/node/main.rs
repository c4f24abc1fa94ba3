//! The image, the chart and the kustomize bases on a real kubelet and containerd. Run it with `make node-test`.

// Lets clippy see the helpers as test code.
#![cfg(test)]

mod disk;
mod node;
mod ocm;
mod packaging;
mod plan_job;
mod static_pod;
