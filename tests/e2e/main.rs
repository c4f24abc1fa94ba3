//! The built binary against real control planes.

mod node_servant;
