//! The `config-spec-hash` annotation: the MD5 of a manifest as Go's `%v` prints it. Any other value would make a
//! takeover apply every such manifest again.

use std::fmt::{self, Display, Formatter};

use md5::{Digest as _, Md5};
use serde_json::Value;

use super::floats;

pub fn of(manifest: &Value) -> String {
    hex::encode(Md5::digest(format!("&{{{}}}", GoSyntax(manifest))))
}

struct GoSyntax<'a>(&'a Value);

impl Display for GoSyntax<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let gap = |place| if place == 0 { "" } else { " " };
        match self.0 {
            Value::Null => f.write_str("<nil>"),
            Value::Bool(truth) => write!(f, "{truth}"),
            Value::String(text) => f.write_str(text),
            Value::Number(number) => match number.as_i64() {
                Some(whole) => write!(f, "{whole}"),
                None => f.write_str(&floats::general(number.as_f64().unwrap_or_default())),
            },
            Value::Array(items) => {
                f.write_str("[")?;
                for (place, item) in items.iter().enumerate() {
                    write!(f, "{}{}", gap(place), Self(item))?;
                }
                f.write_str("]")
            }
            Value::Object(fields) => {
                // Any dependency could turn on serde_json's `preserve_order`.
                let mut fields: Vec<_> = fields.iter().collect();
                fields.sort_unstable_by_key(|(name, _)| *name);
                f.write_str("map[")?;
                for (place, (name, value)) in fields.into_iter().enumerate() {
                    write!(f, "{}{name}:{}", gap(place), Self(value))?;
                }
                f.write_str("]")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_print_as_in_go() {
        let cases = [
            (
                r#"{"b":[1,"two words",null,true],"a":{},"B":[],"é":""}"#,
                "map[B:[] a:map[] b:[1 two words <nil> true] é:]",
            ),
            ("[1000000,-9223372036854775808]", "[1000000 -9223372036854775808]"),
            ("9223372036854775808", "9.223372036854776e+18"),
            ("[0.5,2.0,-0.0,0.0001,999999.5]", "[0.5 2 -0 0.0001 999999.5]"),
            ("[0.00001,1000000.5,1e100,5e-324]", "[1e-05 1.0000005e+06 1e+100 5e-324]"),
            ("[1125899906842624.25,1.00000762939453125]", "[1.1258999068426242e+15 1.0000076293945312]"),
            // Needs serde_json's `float_roundtrip`.
            ("51.248178375505404", "51.248178375505404"),
        ];
        for (json, expected) in cases {
            assert_eq!(GoSyntax(&serde_json::from_str(json).unwrap()).to_string(), expected);
        }
    }

    #[test]
    fn the_hash_is_the_one_that_the_go_agent_wrote() {
        let metadata = json!({ "name": "c", "namespace": "default" });
        let manifest = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": { "b": "2" } });
        assert_eq!(of(&manifest), "b0b2b4d0e7e7ed8a0d8cbb15fd1f4a08");
    }
}
