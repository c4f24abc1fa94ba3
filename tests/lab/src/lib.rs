//! Real Kubernetes control planes on loopback, and the fixtures that run a built binary against them.
//!
//! The lab shares no code with deckhand: objects are JSON values, addressed by URL path. Every call blocks.
//! Methods that return no `Result` panic on failure, which is what a test wants.
//!
//! ```no_run
//! use lab::{Agent, Lab, eventually};
//! use serde_json::json;
//!
//! let mut agent = Agent::new(&Lab::shared(), "target/debug/deckhand");
//! agent.start().wait_joined();
//! agent.create_work("hello", &json!({"workload": {"manifests": [agent.config_map("greeting", &json!({"a": "b"}))]}}));
//! agent.wait_work_condition("hello", "Applied", "True");
//!
//! let path = agent.workload_path("v1", "configmaps/greeting");
//! agent.managed().delete(&path);
//! eventually("the ConfigMap is back", || agent.managed().get(&path));
//! ```

pub mod alibaba;
mod api;
mod assets;
mod audit;
pub mod cloud;
mod control_plane;
mod digest;
pub mod disk;
mod drift;
mod gateway;
pub mod gce;
mod kubeconfig;
mod mirror;
pub mod object;
mod ocm;
mod onlooker;
mod pki;
mod port;
mod probe;
mod process;
mod program;
mod proxy;
mod relay;
mod runtime;
mod sandbox;
mod stub;
mod wait;
pub mod yaml;

pub use api::{Api, ApiError};
pub use assets::Tool;
pub use audit::AuditedRequest;
pub use control_plane::ControlPlane;
pub use drift::time_repair;
pub use gateway::Gateway;
pub use kubeconfig::{Credential, Kubeconfig};
pub use mirror::Mirror;
pub use ocm::{AGENT_NAMESPACE, Admission, Agent, Lab, OPERATOR_NAMESPACE, Operator, Replica};
pub use onlooker::{Onlooker, Preview};
pub use pki::{Identity, Subject, server_identity, validity_of};
pub use port::Port;
pub use probe::{Probe, ProbeReply};
pub use process::Process;
pub use program::program;
pub use proxy::Proxy;
pub use relay::{Exposure, Relay};
pub use rustix::process::Signal;
pub use sandbox::Sandbox;
pub use stub::{Stub, StubRequest};
pub use wait::{Observation, PATIENCE, consistently, eventually, eventually_within, poll};
