//! YAML as kubectl reads it.

use anyhow::Result;
use serde_json::Value;

/// The non-empty documents of a stream. Scalars follow YAML 1.1, so `0644` is 420 and `yes` is true.
pub fn documents(text: &str) -> Result<Vec<Value>> {
    let options = serde_saphyr::options! { legacy_octal_numbers: true };
    let documents: Vec<Value> =
        serde_saphyr::from_str_multiple_with_options(text.trim_start_matches('\u{feff}'), options)?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn scalars_mean_what_they_mean_to_kubectl() {
        let parsed = documents("{mode: 0644, flag: yes, quoted: 'yes', day: 2026-01-02, 80: http}").unwrap();
        assert_eq!(parsed, [json!({"mode": 420, "flag": true, "quoted": "yes", "day": "2026-01-02", "80": "http"})]);
    }

    #[test]
    fn a_windows_file_with_empty_documents_reads_like_any_other() {
        let parsed = documents("\u{feff}# top\r\n---\r\na: |\r\n  x\r\n---\r\n# nothing\r\n---\r\nb: 2\r\n").unwrap();
        assert_eq!(parsed, [json!({"a": "x\n"}), json!({"b": 2})]);
    }
}
