//! Partial replies: the parameter `fields`, as in `nextPageToken,items/*/instances(name,tags/items)`.

use serde_json::{Map, Value};

/// The paths that a mask names.
type Paths<'a> = Vec<Vec<&'a str>>;

/// `None` for bad syntax.
pub fn select(reply: &Value, mask: &str) -> Option<Value> {
    let (paths, rest) = parse(mask)?;
    rest.is_empty().then(|| keep(reply, &paths.iter().map(Vec::as_slice).collect::<Vec<_>>()))
}

/// Reads a list of selections up to a closing parenthesis or the end, and returns the text from there.
fn parse(mut text: &str) -> Option<(Paths<'_>, &str)> {
    let mut paths = Paths::new();
    loop {
        let (selection, rest) = text.split_at(text.find([',', '(', ')']).unwrap_or(text.len()));
        let path: Vec<_> = selection.split(['/', '.']).map(str::trim).collect();
        if path.contains(&"") {
            return None;
        }
        text = rest;
        if let Some(inner) = text.strip_prefix('(') {
            let (below, rest) = parse(inner)?;
            paths.extend(below.into_iter().map(|below| [path.clone(), below].concat()));
            text = rest.strip_prefix(')')?;
        } else {
            paths.push(path);
        }
        match text.strip_prefix(',') {
            Some(rest) => text = rest,
            None => return Some((paths, text)),
        }
    }
}

fn keep(value: &Value, paths: &[&[&str]]) -> Value {
    match value {
        _ if paths.iter().any(|path| path.is_empty()) => value.clone(),
        Value::Array(items) => items.iter().map(|item| keep(item, paths)).collect(),
        Value::Object(fields) => {
            let kept = fields.iter().filter_map(|(name, field)| {
                let below: Vec<_> =
                    paths.iter().filter(|it| it[0] == name || it[0] == "*").map(|it| &it[1..]).collect();
                (!below.is_empty()).then(|| (name.clone(), keep(field, &below)))
            });
            kept.collect::<Map<_, _>>().into()
        }
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mask_keeps_only_what_it_names_and_so_can_lose_the_page_token() {
        let reply = json!({"nextPageToken": "t", "items": {"a": {"vms": [{"name": "n", "id": "1", "tags": {"x": 1, "y": 2}}]}}});
        let expected = json!({"items": {"a": {"vms": [{"name": "n", "tags": {"x": 1}}]}}});
        assert_eq!(select(&reply, "items/*/vms(name,tags/x)"), Some(expected));
        assert_eq!(["items(name", "items,", "a)"].map(|mask| select(&reply, mask)), [None, None, None]);
    }
}
