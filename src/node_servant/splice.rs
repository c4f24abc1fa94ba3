//! Text surgery on YAML: each edit touches only the bytes that it must.
//!
//! Nothing here proves that the result means what it should. The caller parses it and compares.

use std::{collections::BTreeSet, ops::Range};

use super::yaml::{Entry, Kind, List, Map, Node};

const BLANKS: [char; 2] = [' ', '\t'];
const BREAKS: [char; 2] = ['\r', '\n'];
const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];

/// The text that a tree was parsed from.
#[derive(Clone, Copy)]
pub struct Source<'a>(pub &'a str);

/// Removing list items.
impl Source<'_> {
    /// The ranges to cut so that the list loses these items, which are scalars like all its others.
    pub fn item_cuts(self, list: &List, doomed: &BTreeSet<usize>) -> Vec<Range<usize>> {
        match list.bracket {
            Some(bracket) => self.flow_cuts(&list.items, bracket, doomed),
            None => doomed.iter().flat_map(|&index| self.block_cuts(&list.items[index])).collect(),
        }
    }

    pub fn without(self, cuts: Vec<Range<usize>>) -> String {
        let (mut result, mut position) = (String::new(), 0);
        for cut in merge(cuts) {
            result += &self.0[position..cut.start];
            position = cut.end;
        }
        result += &self.0[position..];
        // A missing final line break stays missing when the last line goes.
        if position == self.0.len() && !self.0.ends_with(BREAKS) {
            for end in ['\n', '\r'] {
                result.truncate(result.strip_suffix(end).unwrap_or(&result).len());
            }
        }
        result
    }

    /// Whole lines, from the item's last back to its dash, but for comments that have a line to themselves.
    fn block_cuts(self, item: &Node) -> Vec<Range<usize>> {
        let content = self.trimmed(&item.span);
        let mut start = self.line_start(content.start);
        let mut line = self.0[start..content.start].trim_start();
        let mut cuts = Vec::new();
        cuts.push(start..self.next_line(content.end));
        while !line.starts_with('-')
            && let Some(above) = self.line_above(start)
        {
            (start, line) = (above.start, self.0[above.clone()].trim_start());
            if !line.starts_with('#') {
                cuts.push(above);
            }
        }
        cuts
    }

    /// An item takes the comma after it, unless that would give the list a trailing comma that it did not have.
    fn flow_cuts(self, items: &[Node], bracket: usize, doomed: &BTreeSet<usize>) -> Vec<Range<usize>> {
        let last_kept = (0..items.len()).rfind(|index| !doomed.contains(index));
        let has_trailing_comma =
            items.last().is_some_and(|last| self.0[self.next_token(last.span.end)..].starts_with(','));
        let mut cuts = Vec::new();
        for &index in doomed {
            let before = index.checked_sub(1).map_or(bracket, |previous| self.next_token(items[previous].span.end));
            // Found from the punctuation, because the item's span leaves out its anchor and tag.
            let item = self.next_token(self.after(before))..items[index].span.end;
            let after = self.next_token(item.end);
            if !has_trailing_comma && last_kept.is_some_and(|last_kept| last_kept < index) {
                cuts.push(before..self.after(before));
                cuts.extend(self.if_only_space(self.after(before)..item.start));
            } else if self.0[after..].starts_with(',') {
                cuts.extend(self.if_only_space(item.end..after));
                let next = self.skip_blanks(after + 1);
                // A comment needs the space before it.
                cuts.push(after..if self.0[next..].starts_with('#') { after + 1 } else { next });
            }
            cuts.push(item);
        }
        merge(cuts).into_iter().map(|cut| self.with_stranded_space(cut)).collect()
    }

    /// Widens a cut that ends its line, so that it leaves neither trailing blanks nor an empty line.
    fn with_stranded_space(self, cut: Range<usize>) -> Range<usize> {
        if !self.0[cut.end..].starts_with(BREAKS) {
            return cut;
        }
        let before = self.0[..cut.start].trim_end_matches(BLANKS);
        before.len()..if before.ends_with(BREAKS) { self.next_line(cut.end) } else { cut.end }
    }
}

/// Setting a mapping's entry.
impl Source<'_> {
    /// Key and value must be words that need no escapes. `None` if the mapping has no place for them.
    pub fn with_entry(self, map: &Map, key: &str, value: &str) -> Option<String> {
        let (place, text) = match map.entries.iter().rfind(|entry| entry.key == key && !entry.merged) {
            Some(entry) => self.new_value(map, entry, value),
            None => self.new_entry(map, key, value)?,
        };
        Some([&self.0[..place.start], &text, &self.0[place.end..]].concat())
    }

    fn new_value(self, map: &Map, entry: &Entry, value: &str) -> (Range<usize>, String) {
        let old = self.trimmed(&entry.value.span);
        let quote = match self.0[old.clone()].chars().next() {
            Some('"') => "\"",
            Some('\'') => "'",
            _ if matches!(entry.value.kind, Kind::Null) => self.json_quote(map, entry),
            _ => "",
        };
        if old.is_empty() {
            let after_colon = self.after(self.next_token(entry.key_span.end));
            return (after_colon..after_colon, format!(" {quote}{value}{quote}"));
        }
        (old, format!("{quote}{value}{quote}"))
    }

    /// Goes before a neighbour and copies its layout. In a sorted mapping, that is where kubeadm would put it.
    fn new_entry(self, map: &Map, key: &str, value: &str) -> Option<(Range<usize>, String)> {
        // To override a merged entry, it must come after it.
        let first = map.entries.iter().rposition(|entry| entry.key == key).map_or(0, |merged| merged + 1);
        let mut own = map.entries[first..].iter().filter(|entry| !entry.merged);
        let neighbour = own.clone().find(|entry| *entry.key > *key).or_else(|| own.next_back())?;

        let quote = self.json_quote(map, neighbour);
        let is_compact =
            !quote.is_empty() && !self.0[neighbour.key_span.end..].chars().take(2).any(char::is_whitespace);
        let (space, comma) = (if is_compact { "" } else { " " }, if map.flow { "," } else { "" });
        let entry = format!("{quote}{key}{quote}:{space}{quote}{value}{quote}{comma}");

        let key_start = neighbour.key_span.start;
        let mut start = self.line_start(key_start);
        let indent = &self.0[start..self.skip_blanks(start)];
        if map.flow && start + indent.len() != key_start {
            return Some((key_start..key_start, entry + space));
        }
        let above = &self.0[self.line_above(start)?];
        let line_break = &above[above.trim_end_matches(BREAKS).len()..];
        // The neighbour keeps the comments above it.
        while let Some(above) = self.line_above(start)
            && self.0[above.clone()].strip_prefix(indent).is_some_and(|line| line.starts_with('#'))
        {
            start = above.start;
        }
        Some((start..start, format!("{indent}{entry}{line_break}")))
    }

    /// JSON must stay JSON.
    fn json_quote(self, map: &Map, entry: &Entry) -> &'static str {
        if map.flow && self.0[entry.key_span.start..].starts_with('"') { "\"" } else { "" }
    }
}

/// Moving through the text. A line ends in LF, CRLF or a lone CR.
impl Source<'_> {
    pub fn line_number(self, position: usize) -> usize {
        std::iter::successors(Some(self.line_start(position)), |&start| Some(self.line_above(start)?.start)).count()
    }

    fn line_start(self, position: usize) -> usize {
        self.0[..position].rfind(BREAKS).map_or(0, |line_break| line_break + 1)
    }

    fn next_line(self, position: usize) -> usize {
        let Some(offset) = self.0[position..].find(BREAKS) else { return self.0.len() };
        position + offset + if self.0[position + offset..].starts_with("\r\n") { 2 } else { 1 }
    }

    /// The line that ends, with its line break, where this one starts.
    fn line_above(self, start: usize) -> Option<Range<usize>> {
        let before = &self.0[..start];
        let before = before.strip_suffix("\r\n").or_else(|| before.strip_suffix(BREAKS))?;
        Some(self.line_start(before.len())..start)
    }

    fn after(self, position: usize) -> usize {
        self.0.ceil_char_boundary(position + 1)
    }

    fn skip_blanks(self, position: usize) -> usize {
        self.0.len() - self.0[position..].trim_start_matches(BLANKS).len()
    }

    /// Skips white space and comments.
    fn next_token(self, mut position: usize) -> usize {
        loop {
            position = self.skip_blanks(position);
            if !self.0[position..].starts_with(['#', '\r', '\n']) {
                return position;
            }
            position = self.next_line(position);
        }
    }

    /// The span of a `|` or `>` scalar takes in the white space around it.
    fn trimmed(self, span: &Range<usize>) -> Range<usize> {
        let text = self.0[span.clone()].trim_start_matches(SPACES);
        let start = span.end - text.len();
        start..start + text.trim_end_matches(SPACES).len()
    }

    fn if_only_space(self, range: Range<usize>) -> Option<Range<usize>> {
        self.0.get(range.clone())?.trim_matches(SPACES).is_empty().then_some(range)
    }
}

/// Sorts ranges and joins those that touch.
fn merge(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    let mut merged: Vec<Range<usize>> = Vec::new();
    for range in ranges {
        match merged.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => merged.push(range),
        }
    }
    merged
}
