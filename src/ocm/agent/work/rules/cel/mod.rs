//! CEL over a live object. The `cel` crate parses, and it and `kube-cel` supply most functions.

mod format;
mod functions;
mod interpreter;
mod names;
mod spelling;
mod types;
mod url;
mod values;

use cel::{Value, parser::Parser};

use self::{
    interpreter::Interpreter,
    values::{as_optional, type_name},
};

/// A condition holds no more, and the agent should not have to read more.
const MAX_MESSAGE_BYTES: usize = 32768;
/// The same as cel-go's.
const MAX_PARSER_DEPTH: u16 = 250;

/// An error never quotes a value, because the object may be a Secret.
type Outcome<T = Value> = Result<T, String>;

pub fn test(expression: &str, object: serde_json::Value) -> Outcome<bool> {
    match evaluate(expression, &[("object", values::from_json(object))])? {
        Value::Bool(truth) => Ok(truth),
        other => Err(format!("its result has type {}, not bool", type_name(&other))),
    }
}

pub fn message(expression: &str, object: serde_json::Value, result: bool) -> Outcome<String> {
    match evaluate(expression, &[("object", values::from_json(object)), ("result", result.into())])? {
        Value::String(text) => Ok(text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)].into()),
        other => Err(format!("its result has type {}, not string", type_name(&other))),
    }
}

fn evaluate(expression: &str, variables: &[(&'static str, Value)]) -> Outcome {
    let parser = Parser::new().enable_optional_syntax(true).max_recursion_depth(MAX_PARSER_DEPTH);
    let mut tree = parser.parse(&spelling::simplify(expression)).map_err(|failure| match failure.errors.first() {
        Some(error) => format!("line {}, column {}: {:.500}", error.pos.0, error.pos.1, error.msg),
        None => "it is not valid CEL".into(),
    })?;
    names::resolve(&mut tree, &variables.iter().map(|(name, _)| *name).collect::<Vec<_>>())?;
    let result = Interpreter::run(&tree, variables)?;
    // The Go agent takes an optional for what it holds, so `object.?spec.paused` is a whole rule.
    Ok(as_optional(&result).and_then(|optional| optional.value().cloned()).unwrap_or(result))
}

#[cfg(test)]
mod tests;
