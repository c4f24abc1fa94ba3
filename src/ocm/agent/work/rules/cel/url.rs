//! Kubernetes' URL library. It reports the parts as they are written, whereas the crate normalises them as a browser
//! would: it drops `:443`, adds a `/`, and gives a bare path the host `localhost`.

use std::collections::HashMap;

use cel::{Value, objects::Opaque};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

const ESCAPED_IN_PATH: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');

#[derive(Debug, Eq, PartialEq)]
pub struct Url {
    scheme: String,
    host: String,
    path: String,
    query: String,
}

impl Opaque for Url {
    fn runtime_type_name(&self) -> &'static str {
        "kubernetes.URL"
    }
}

impl Url {
    /// Takes an absolute URL or an absolute path.
    pub fn parse(text: &str) -> Option<Self> {
        let is_scheme = |scheme: &str| {
            scheme.starts_with(|c: char| c.is_ascii_alphabetic())
                && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
        };
        let (rest, query) = cut(cut(text, '#').0, '?');
        let (scheme, rest) =
            if rest.starts_with('/') { ("", rest) } else { rest.split_once(':').filter(|(it, _)| is_scheme(it))? };
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None => ("", if rest.starts_with('/') { rest } else { "" }),
        };
        let url = Self {
            scheme: scheme.to_ascii_lowercase(),
            host: authority.rsplit('@').next()?.into(),
            path: utf8_percent_encode(path, ESCAPED_IN_PATH).to_string(),
            query: query.into(),
        };
        let starts_with_byte = |text: &str| text.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
        let is_valid = !text.contains(|c: char| c.is_ascii_control())
            && !authority.contains([' ', '\\', '^', '`', '{', '|', '}'])
            && url.host.starts_with('[') == url.host.contains(']')
            && url.name_and_port().1.chars().all(|c| c.is_ascii_digit())
            && path.split('%').skip(1).all(starts_with_byte);
        is_valid.then_some(url)
    }

    pub fn get(&self, method: &str) -> Option<Value> {
        Some(match method {
            "getScheme" => self.scheme.as_str().into(),
            "getHost" => self.host.as_str().into(),
            "getHostname" => self.name_and_port().0.into(),
            "getPort" => self.name_and_port().1.into(),
            "getEscapedPath" => self.path.as_str().into(),
            "getQuery" => {
                let mut values = HashMap::<String, Vec<String>>::new();
                for (name, value) in form_urlencoded::parse(self.query.as_bytes()).into_owned() {
                    values.entry(name).or_default().push(value);
                }
                values.into()
            }
            _ => return None,
        })
    }

    fn name_and_port(&self) -> (&str, &str) {
        match self.host.strip_prefix('[').map(|rest| cut(rest, ']')) {
            Some((address, rest)) => (address, rest.strip_prefix(':').unwrap_or(rest)),
            None => cut(&self.host, ':'),
        }
    }
}

fn cut(text: &str, separator: char) -> (&str, &str) {
    text.split_once(separator).unwrap_or((text, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_a_url_has_all_its_parts_or_is_refused() {
        crate::fuzz::texts(&["https://user@[::1]:443/a%20b?k=v&k=w#top", "/a/b"], |text| {
            let Some(url) = Url::parse(text) else { return };
            assert!(url.host.contains(url.name_and_port().0) && url.path.is_ascii() && url.get("getQuery").is_some());
        });
    }
}
