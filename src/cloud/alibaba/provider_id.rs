//! Which instance a Node names, and which Nodes are none of our business.

use crate::cloud::node::Node;

const EXCLUDING_LABELS: [&str; 2] =
    ["service.alibabacloud.com/exclude-node", "service.beta.kubernetes.io/exclude-node"];

/// `<region>.<instance>`, with or without `alicloud://` before it.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct ProviderId<'a> {
    pub region: &'a str,
    pub instance: &'a str,
}

impl<'a> ProviderId<'a> {
    pub fn of(node: &'a Node) -> Option<Self> {
        Self::parse(node.provider_id.as_deref()?)
    }

    /// Another provider's ID may hold a dot too. It must not parse: its instance would look gone.
    fn parse(text: &'a str) -> Option<Self> {
        let is_name =
            |part: &&str| !part.is_empty() && part.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c));
        let mut parts = text.strip_prefix("alicloud://").unwrap_or(text).split('.');
        Some(Self { region: parts.next().filter(is_name)?, instance: parts.next().filter(is_name)? })
    }
}

pub fn is_excluded(node: &Node) -> bool {
    EXCLUDING_LABELS.iter().any(|label| node.labels.has(label))
        || node.provider_id.as_deref().is_some_and(|id| id.starts_with("ack-hybrid://"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_name_the_same_instance_and_nothing_else_names_one() {
        for text in ["cn-hangzhou.i-1", "alicloud://cn-hangzhou.i-1"] {
            assert_eq!(ProviderId::parse(text), Some(ProviderId { region: "cn-hangzhou", instance: "i-1" }));
        }
        for text in ["", "i-1", ".i-1", "cn-hangzhou.", "alicloud://", "kind://docker/a.b", "r.i-1\",\"i-2"] {
            assert_eq!(ProviderId::parse(text), None, "{text}");
        }
    }
}
