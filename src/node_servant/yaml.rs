//! The first document of a YAML or JSON file, as a tree that knows where each node stands in the text.
//!
//! Aliases and merge keys are expanded, so a node may stand far from its parent, and two may share a place.

use std::{collections::HashMap, ops::Range};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use serde_json::Value;
use serde_saphyr::granit_parser::{self, Event, Parser, ScalarStyle, Span, StrInput, StructureStyle};

/// A Pod needs about ten levels. The limit also bounds every recursion over the tree.
const MAX_DEPTH: usize = 100;
/// Room for the largest manifest, but not for aliases that multiply each other.
const MAX_TREE_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub struct Node {
    pub kind: Kind,
    /// The bytes of a scalar with its quotes, or of an alias. Anchors, tags and `|` headers lie before them.
    pub span: Range<usize>,
    pub line: usize,
}

#[derive(Clone)]
pub enum Kind {
    Null,
    Scalar(String),
    List(List),
    Map(Map),
}

#[derive(Clone)]
pub struct List {
    pub items: Vec<Node>,
    /// The place of a flow list's `[`.
    pub bracket: Option<usize>,
}

#[derive(Clone)]
pub struct Map {
    /// In the file's order, repeated keys included.
    pub entries: Vec<Entry>,
    pub flow: bool,
}

#[derive(Clone)]
pub struct Entry {
    pub key: String,
    pub key_span: Range<usize>,
    pub value: Node,
    /// It came through `<<`, so its text belongs to another mapping.
    pub merged: bool,
}

impl Node {
    /// The last of repeated keys counts, as it does for the kubelet. A null is as good as absent.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Kind::Map(map) = &self.kind else { return None };
        let entry = map.entries.iter().rfind(|entry| entry.key == key)?;
        Some(&entry.value).filter(|value| !matches!(value.kind, Kind::Null))
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Kind::Scalar(text) = &self.kind { Some(text) } else { None }
    }

    pub fn as_list(&self) -> Option<&List> {
        if let Kind::List(list) = &self.kind { Some(list) } else { None }
    }

    pub fn str_at(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    pub fn items_at(&self, key: &str) -> &[Self] {
        self.get(key).and_then(Self::as_list).map_or(&[], |list| &list.items)
    }

    /// The data without its layout, for comparison. Scalars stay text, so no dialect's typing rules come in.
    pub fn data(&self) -> Value {
        match &self.kind {
            Kind::Null => Value::Null,
            Kind::Scalar(text) => text.as_str().into(),
            Kind::List(list) => list.items.iter().map(Self::data).collect(),
            Kind::Map(map) => map.entries.iter().map(|entry| (entry.key.clone(), entry.value.data())).collect(),
        }
    }
}

pub fn parse(text: &str) -> Result<Node> {
    let options = granit_parser::options! { emit_comments: false };
    let mut reader = Reader {
        parser: Parser::new_from_str_with_options(text, options),
        anchors: HashMap::new(),
        budget: Budget(MAX_TREE_BYTES),
    };
    let root = reader.node(0)?.context("the file is empty: it must hold a Pod")?;
    // Stray text after the document shows only when the next one should start.
    for _ in ["end of this document", "start of the next"] {
        reader.event()?;
    }
    Ok(root)
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    budget: Budget,
}

impl<'a> Reader<'a> {
    fn event(&mut self) -> Result<(Event<'a>, Span)> {
        self.parser.next().context("the file ends early")?.map_err(|error| {
            let (line, column) = (error.marker().line(), error.marker().col() + 1);
            anyhow!("line {line}, column {column}: not valid YAML: {}", error.info())
        })
    }

    /// The next node, or `None` at the end of a collection.
    fn node(&mut self, depth: usize) -> Result<Option<Node>> {
        let (event, place) = self.event()?;
        let (span, line) = (place.byte_range().unwrap_or_default(), place.start.line());
        let anchor = event.anchor_id();
        self.budget.spend(event.scalar().map_or(0, |(text, _)| text.len()), depth, line)?;
        let kind = match event {
            Event::StreamStart | Event::DocumentStart(..) => return self.node(depth),
            Event::Scalar(text, ScalarStyle::Plain, ..) if matches!(&*text, "" | "~" | "null" | "Null" | "NULL") => {
                Kind::Null
            }
            Event::Scalar(text, ..) => Kind::Scalar(text.into_owned()),
            Event::SequenceStart(style, ..) => {
                let items = std::iter::from_fn(|| self.node(depth + 1).transpose()).collect::<Result<_>>()?;
                Kind::List(List { items, bracket: (style == StructureStyle::Flow).then_some(span.start) })
            }
            Event::MappingStart(style, ..) => {
                Kind::Map(Map { entries: self.entries(depth + 1)?, flow: style == StructureStyle::Flow })
            }
            Event::Alias(id) => {
                let target = self.anchors.get(&id);
                let target =
                    target.with_context(|| format!("line {line}: an alias stands inside its own anchor: remove it"))?;
                self.budget.copy(target, depth, line)?.kind
            }
            _ => return Ok(None),
        };
        let node = Node { kind, span, line };
        if let Some(id) = anchor {
            self.anchors.insert(id, self.budget.copy(&node, depth, line)?);
        }
        Ok(Some(node))
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        while let Some(Node { kind, span, line }) = self.node(depth)? {
            let Kind::Scalar(key) = kind else { bail!("line {line}: a key must be a string") };
            let value = self.node(depth)?.with_context(|| format!("line {line}: a key has no value"))?;
            // In quotes, `<<` is a key like any other.
            if key == "<<" && span.len() == key.len() {
                entries.extend(merged_entries(value)?);
            } else {
                entries.push(Entry { key, key_span: span, value, merged: false });
            }
        }
        Ok(entries)
    }
}

/// Kubernetes' YAML library applies a merge where it stands, so it overrides the keys above it.
fn merged_entries(value: Node) -> Result<Vec<Entry>> {
    let sources = if let Kind::List(list) = value.kind { list.items } else { vec![value] };
    let mut entries = Vec::new();
    // Of several sources the first wins, so it goes last.
    for Node { kind, line, .. } in sources.into_iter().rev() {
        let Kind::Map(map) = kind else { bail!("line {line}: `<<` must be given a mapping or a list of them") };
        entries.extend(map.entries.into_iter().map(|entry| Entry { merged: true, ..entry }));
    }
    Ok(entries)
}

/// The memory that the tree may still take.
struct Budget(usize);

impl Budget {
    fn spend(&mut self, text_bytes: usize, depth: usize, line: usize) -> Result<()> {
        ensure!(depth <= MAX_DEPTH, "line {line}: nested more than {MAX_DEPTH} levels deep: flatten it");
        self.0 = self.0.checked_sub(size_of::<Node>() + text_bytes).with_context(|| {
            format!(
                "line {line}: larger than {} MiB once aliases are expanded: use fewer aliases or items",
                MAX_TREE_BYTES >> 20
            )
        })?;
        Ok(())
    }

    fn copy(&mut self, node: &Node, depth: usize, line: usize) -> Result<Node> {
        self.spend_on_tree(node, depth, line).map(|()| node.clone())
    }

    fn spend_on_tree(&mut self, node: &Node, depth: usize, line: usize) -> Result<()> {
        self.spend(node.as_str().map_or(0, str::len), depth, line)?;
        match &node.kind {
            Kind::Null | Kind::Scalar(_) => Ok(()),
            Kind::List(list) => list.items.iter().try_for_each(|item| self.spend_on_tree(item, depth + 1, line)),
            Kind::Map(map) => map.entries.iter().try_for_each(|entry| {
                self.spend(entry.key.len(), depth + 1, line)?;
                self.spend_on_tree(&entry.value, depth + 1, line)
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn documents_read_as_the_kubelet_reads_them() {
        for (text, data) in [
            ("a: 1\na: 2", json!({"a": "2"})),
            ("a: 1\n---\n\t}{ never read", json!({"a": "1"})),
            ("a: &x [b]\nc: *x", json!({"a": ["b"], "c": ["b"]})),
            ("<<: [{a: 1, b: 1}, {a: 2, c: 2}]\nb: 3", json!({"a": "1", "b": "3", "c": "2"})),
            ("a: 1\n<<: {a: 2}", json!({"a": "2"})),
            ("'<<': ~\nb: 'null'", json!({"<<": null, "b": "null"})),
            ("{\n\t\"a\":\t\"\\/\\ud83d\\ude00\"\n}", json!({"a": "/😀"})),
        ] {
            assert_eq!(parse(text).unwrap().data(), data, "{text}");
        }
    }

    #[test]
    fn hostile_and_broken_documents_are_refused() {
        let chain = |wrap: fn(String) -> String| {
            let levels = (1..30).map(|level| format!("a{level}: &a{level} {}\n", wrap(format!("*a{}", level - 1))));
            std::iter::once("a0: &a0 x\n".to_owned()).chain(levels).collect::<String>()
        };
        for (text, problem) in [
            (chain(|alias| format!("[{}]", vec![alias; 9].join(","))), "once aliases are expanded"),
            (chain(|alias| format!("[[[[[{alias}]]]]]")), "levels deep"),
            ("- ".repeat(100_000), "levels deep"),
            ("[".repeat(100_000), "line 1"),
            ("a: &a [*a]".to_owned(), "line 1: an alias stands inside its own anchor"),
            ("a: 1\nb: *nowhere".to_owned(), "line 2, column 4: not valid YAML"),
            ("{\"a\": 1}\n}".to_owned(), "line 2"),
            ("[a]: b".to_owned(), "line 1: a key must be a string"),
            ("<<: a".to_owned(), "line 1: `<<` must be given a mapping"),
            ("# nothing\n".to_owned(), "empty"),
        ] {
            let error = parse(&text).err().unwrap().to_string();
            assert!(error.contains(problem), "{error}");
        }
    }
}
