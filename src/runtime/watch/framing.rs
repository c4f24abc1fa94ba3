//! Cuts objects out of a reply as its bytes arrive, so that memory follows one object and not one page.

/// Yields the items of a list reply, and keeps what surrounds them.
#[derive(Default)]
pub struct ListItems {
    /// The reply with an empty `items`.
    pub envelope: Vec<u8>,
    item: Vec<u8>,
    depth: usize,
    in_items: bool,
    in_string: bool,
    escaped: bool,
}

impl ListItems {
    pub fn feed(&mut self, chunk: &[u8], mut each: impl FnMut(&[u8])) {
        for &byte in chunk {
            let structural = self.is_structural(byte);
            match byte {
                b'{' | b'[' if structural => self.depth += 1,
                b'}' | b']' if structural => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            self.in_items &= self.depth >= 2;
            if !self.in_items {
                self.envelope.push(byte);
                // `items` is the only list at the top of a list reply.
                self.in_items = structural && byte == b'[' && self.depth == 2;
            } else if self.depth > 2 {
                self.item.push(byte);
            } else if !self.item.is_empty() {
                self.item.push(byte);
                each(&self.item);
                self.item.clear();
            }
        }
    }

    pub fn buffered(&self) -> usize {
        self.envelope.len() + self.item.len()
    }

    fn is_structural(&mut self, byte: u8) -> bool {
        let was_in_string = self.in_string;
        if self.escaped {
            self.escaped = false;
        } else if byte == b'"' {
            self.in_string = !self.in_string;
        } else {
            self.escaped = was_in_string && byte == b'\\';
        }
        !was_in_string
    }
}

/// Yields the lines of a watch, each one event.
#[derive(Default)]
pub struct Lines {
    partial: Vec<u8>,
}

impl Lines {
    pub fn feed<E>(&mut self, chunk: &[u8], mut each: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            if !piece.ends_with(b"\n") {
                self.partial.extend_from_slice(piece);
            } else if self.partial.is_empty() {
                each(piece)?;
            } else {
                // Taken, so that one large event does not pin its buffer for the life of the watch.
                let mut line = std::mem::take(&mut self.partial);
                line.extend_from_slice(piece);
                each(&line)?;
            }
        }
        Ok(())
    }

    pub fn buffered(&self) -> usize {
        self.partial.len()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn items() -> Vec<Value> {
        vec![json!({ "a": "}]\"\\", "b": [{ "c": [] }] }), json!({}), json!({ "é": "[{\n" })]
    }

    #[test]
    fn a_list_gives_the_same_items_however_it_is_cut() {
        let list = json!({ "apiVersion": "[", "items": items(), "metadata": { "continue": "x" } });
        for text in [list.to_string(), format!("{list:#}")] {
            for size in 1..text.len() {
                let (mut splitter, mut found) = (ListItems::default(), Vec::<Value>::new());
                for chunk in text.as_bytes().chunks(size) {
                    splitter.feed(chunk, |item| found.push(serde_json::from_slice(item).unwrap()));
                }
                assert_eq!(found, items());
                let envelope: Value = serde_json::from_slice(&splitter.envelope).unwrap();
                assert_eq!(envelope, json!({ "apiVersion": "[", "items": [], "metadata": { "continue": "x" } }));
            }
        }
    }

    #[test]
    fn a_list_that_is_cut_short_has_no_readable_envelope() {
        let text = json!({ "metadata": {}, "items": items() }).to_string();
        for length in 0..text.len() {
            let mut splitter = ListItems::default();
            splitter.feed(&text.as_bytes()[..length], |_| {});
            assert!(serde_json::from_slice::<Value>(&splitter.envelope).is_err(), "{length}");
        }
    }

    #[test]
    fn a_watch_gives_the_same_events_however_it_is_cut() {
        let text = items().iter().map(|item| item.to_string() + "\n").collect::<String>();
        for size in 1..text.len() {
            let (mut lines, mut found) = (Lines::default(), Vec::<Value>::new());
            for chunk in text.as_bytes().chunks(size) {
                lines.feed(chunk, |line| serde_json::from_slice(line).map(|event| found.push(event))).unwrap();
            }
            assert_eq!(found, items());
        }
    }

    #[test]
    fn fuzz_a_list_gives_the_items_that_serde_finds() {
        let list = json!({ "kind": "List", "items": items(), "metadata": { "continue": "x" } });
        crate::fuzz::texts(&[&list.to_string(), &format!("{list:#}")], |text| {
            let (mut splitter, mut found) = (ListItems::default(), Vec::new());
            splitter.feed(text.as_bytes(), |item| found.push(serde_json::from_slice::<Value>(item).ok()));
            if let Ok(whole) = serde_json::from_str::<Value>(text)
                && let Some(items) = whole["items"].as_array().filter(|items| items.iter().all(Value::is_object))
            {
                assert_eq!(found, items.iter().cloned().map(Some).collect::<Vec<_>>());
            }
        });
    }
}
