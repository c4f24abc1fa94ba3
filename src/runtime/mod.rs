//! What every role shares: the API client, caches, queues, leader election and the process's own port.

pub mod backoff;
pub mod cache;
pub mod client;
pub mod conditions;
pub mod crd;
pub mod digest;
pub mod events;
pub mod feature_gates;
pub mod files;
pub mod flags;
pub mod jsonpath;
pub mod leader;
pub mod logging;
pub mod metrics;
pub mod object;
pub mod patch;
pub mod pod;
pub mod quantity;
pub mod queue;
pub mod rbac;
pub mod secret;
pub mod server;
pub mod shutdown;
pub mod tls;
pub mod watch;
pub mod x509;
