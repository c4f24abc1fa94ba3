//! The parts of a Pod manifest that the edit and its warnings read.

use anyhow::{Context as _, Result, bail, ensure};

use super::yaml::{self, Kind, List, Node};

pub struct Pod {
    pub root: Node,
}

/// One item of a container's `command` or `args`.
#[derive(Clone, Copy)]
pub struct Argument<'a> {
    pub container: usize,
    pub field: &'static str,
    pub list: &'a List,
    pub index: usize,
}

impl Pod {
    pub fn parse(text: &str) -> Result<Self> {
        let root = yaml::parse(text)?;
        for (field, wanted) in [("kind", "Pod"), ("apiVersion", "v1")] {
            let line = root.get(field).unwrap_or(&root).line;
            ensure!(
                root.str_at(field) == Some(wanted),
                "line {line}: not a v1 Pod: the first document must have `{field}: {wanted}`"
            );
        }
        Ok(Self { root })
    }

    pub fn spec(&self) -> Result<&Node> {
        self.root.get("spec").context("the Pod has no spec: add one, with the kube-apiserver container")
    }

    /// Namespace and name. The kubelet runs only one of the files that share them.
    pub fn identity(&self) -> Option<(&str, &str)> {
        let metadata = self.root.get("metadata")?;
        let namespace = metadata.str_at("namespace").filter(|namespace| !namespace.is_empty());
        Some((namespace.unwrap_or("default"), metadata.str_at("name")?))
    }

    /// Each container's `command` followed by its `args`, which is how its process gets them.
    pub fn command_lines(&self) -> Result<Vec<Vec<Argument<'_>>>> {
        let spec = self.spec()?;
        let containers = spec.items_at("containers");
        let line = spec.get("containers").unwrap_or(spec).line;
        ensure!(!containers.is_empty(), "line {line}: spec.containers must be a list of at least one container");
        containers.iter().enumerate().map(|(position, container)| command_line(position, container)).collect()
    }
}

fn command_line(container: usize, node: &Node) -> Result<Vec<Argument<'_>>> {
    ensure!(matches!(node.kind, Kind::Map(_)), "line {}: spec.containers[{container}] must be a mapping", node.line);
    let mut arguments = Vec::new();
    for field in ["command", "args"] {
        let Some(value) = node.get(field) else { continue };
        let Some(list) = value.as_list() else {
            bail!("line {}: spec.containers[{container}].{field} must be a list of strings", value.line)
        };
        for (index, item) in list.items.iter().enumerate() {
            let argument = Argument { container, field, list, index };
            ensure!(
                matches!(item.kind, Kind::Scalar(_) | Kind::Null),
                "line {}: {} must be a string: put it in quotes",
                item.line,
                argument.path()
            );
            arguments.push(argument);
        }
    }
    Ok(arguments)
}

impl<'a> Argument<'a> {
    pub fn node(self) -> &'a Node {
        &self.list.items[self.index]
    }

    pub fn text(self) -> &'a str {
        self.node().as_str().unwrap_or_default()
    }

    pub fn path(self) -> String {
        format!("spec.containers[{}].{}[{}]", self.container, self.field, self.index)
    }
}

/// kube-apiserver takes `_` for `-` in a flag's name. Byte offsets are the same in the result.
pub fn with_dashes(text: &str) -> String {
    text.replace('_', "-")
}
