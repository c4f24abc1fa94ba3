//! CEL's operators and functions. Those that the crates lack, get wrong or make slow are answered here.

use std::{cmp::Ordering, ops, sync::Arc, time};

use cel::{
    Context, ExecutionError, IdedExpr, Value,
    common::ast::{CallExpr, Expr, operators as op},
    objects::KeyRef,
};
use k8s_openapi::jiff;
use kube_cel::KubeCelExt as _;

use super::{
    super::{floats, patterns},
    Outcome,
    format::{format, print, shorten_time},
    url::Url,
    values::{as_key, as_optional, downcast, optional, type_name, type_of},
};

pub struct Functions(Context<'static>);

impl Functions {
    pub fn new() -> Self {
        Self(Context::default().with_all())
    }

    /// A method's target is the first of its arguments.
    pub fn call(&self, name: &str, is_method: bool, mut arguments: Vec<Value>) -> Outcome {
        let refusal = |arguments: &[Value]| {
            let types: Vec<_> = arguments.iter().map(type_name).collect();
            format!("{} fails on its arguments ({})", name.trim_matches(['_', '@']), types.join(", "))
        };
        if let (Some(operate), 2) = (arithmetic(name), arguments.len())
            && let (Some(right), Some(left)) = (arguments.pop(), arguments.pop())
        {
            return operate(left, right).map_err(|error| match error {
                ExecutionError::UnsupportedBinaryOperator(_, left, right) => refusal(&[left, right]),
                _ => format!("{} overflows or divides by zero", name.trim_matches('_')),
            });
        }
        if adapt(name, &mut arguments).is_none() {
            return Err(refusal(&arguments));
        }
        let answer = [basic, conversion, text, collection, kubernetes].iter().find_map(|part| part(name, &arguments));
        match answer {
            Some(Answer(value)) => value.ok_or_else(|| refusal(&arguments)),
            None => match self.ask_the_crates(name, is_method, &arguments) {
                Ok(found) if name == "format.named" => Ok(optional(Some(found).filter(|found| *found != Value::Null))),
                Ok(value) => Ok(value),
                Err(_) => Err(refusal(&arguments)),
            },
        }
    }

    /// Their functions take expressions, so each argument is passed as a variable.
    fn ask_the_crates(&self, name: &str, is_method: bool, arguments: &[Value]) -> Result<Value, ExecutionError> {
        let tree = |expr| IdedExpr { id: 0, expr };
        let (mut scope, mut args) = (self.0.new_inner_scope(), Vec::new());
        for (place, value) in arguments.iter().enumerate() {
            scope.add_variable_from_value(place.to_string(), value.clone());
            args.push(tree(Expr::Ident(place.to_string())));
        }
        let target = is_method.then(|| Box::new(args.remove(0)));
        scope.resolve(&tree(Expr::Call(CallExpr { func_name: name.into(), target, args })))
    }
}

type Operator = fn(Value, Value) -> Result<Value, ExecutionError>;

fn arithmetic(name: &str) -> Option<Operator> {
    Some(match name {
        op::ADD => |left, right| match (left, right) {
            (Value::Bytes(left), Value::Bytes(right)) => Ok([&left[..], &right[..]].concat().into()),
            (left, right) => left + right,
        },
        op::SUBSTRACT => ops::Sub::sub,
        op::MULTIPLY => ops::Mul::mul,
        op::DIVIDE => ops::Div::div,
        op::MODULO => ops::Rem::rem,
        _ => return None,
    })
}

/// Turns arguments that the crates mishandle into ones that give Go's result. `None` if Go refuses them.
fn adapt(name: &str, arguments: &mut Vec<Value>) -> Option<()> {
    use Value::{Int, String, Timestamp};
    match (name, arguments.as_slice()) {
        ("timestamp", [Int(seconds)]) => arguments[0] = jiff::Timestamp::from_second(*seconds).ok()?.to_string().into(),
        ("timestamp", [String(text)]) if text.contains([' ', 't', 'z']) => return None,
        ("duration", [String(text)]) if !text.is_empty() => {
            let span = text.parse::<kube::core::Duration>().ok()?;
            let sign = if span.is_negative() { "-" } else { "" };
            arguments[0] = format!("{sign}{}ns", time::Duration::from(span).as_nanos()).into();
        }
        // The crate reads the hour or the day in the offset that the timestamp was written with, and ignores a zone.
        (_, [Timestamp(time), zone @ ..]) if name.starts_with("get") => {
            let minutes = zone.first().map_or(Some(0), minutes_east)?;
            let shift = time::Duration::from_mins(minutes.unsigned_abs().into());
            let time = if minutes < 0 { time.to_utc() - shift } else { time.to_utc() + shift };
            *arguments = vec![Timestamp(time.fixed_offset())];
        }
        // Build metadata has no part in a comparison.
        ("semver", [String(text)]) => {
            let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
            if let Some((version, _)) = text.split_once('+').filter(|(_, build)| build.split('.').all(is_word)) {
                arguments[0] = version.into();
            }
        }
        ("replace" | "split" | "findAll", [_, _, .., Int(..0)]) => drop(arguments.pop()),
        ("indexOf" | "lastIndexOf", [_, _, Int(..0)]) => return None,
        ("join", [Value::List(items), ..]) if !items.iter().all(|item| matches!(item, String(_))) => return None,
        _ => {}
    }
    Some(())
}

/// There is no time zone database, so only UTC has a name.
fn minutes_east(zone: &Value) -> Option<i32> {
    let Value::String(zone) = zone else { return None };
    let (hours, minutes) = if matches!(zone.as_str(), "" | "UTC") { ("0", "0") } else { zone.split_once(':')? };
    let minutes = i32::from(hours.parse::<i8>().ok()?.unsigned_abs()) * 60 + i32::from(minutes.parse::<u8>().ok()?);
    Some(if zone.starts_with('-') { -minutes } else { minutes })
}

/// A function's result, or `None` if it refuses its arguments. Where there is no answer, the crates are asked.
struct Answer(Option<Value>);

fn basic(name: &str, arguments: &[Value]) -> Option<Answer> {
    use Value::{Bool, Bytes, Int, Null};
    let compare = |left: &Value, right: &Value, accept: fn(Ordering) -> bool| match (left, right) {
        (Null, _) => None,
        (Bytes(left), Bytes(right)) => Some(accept(left.cmp(right)).into()),
        _ => left.partial_cmp(right).map(|order| accept(order).into()),
    };
    Some(Answer(match (name, arguments) {
        (op::EQUALS, [left, right]) => Some(Bool(left == right)),
        (op::NOT_EQUALS, [left, right]) => Some(Bool(left != right)),
        (op::LESS, [left, right]) => compare(left, right, Ordering::is_lt),
        (op::LESS_EQUALS, [left, right]) => compare(left, right, Ordering::is_le),
        (op::GREATER, [left, right]) => compare(left, right, Ordering::is_gt),
        (op::GREATER_EQUALS, [left, right]) => compare(left, right, Ordering::is_ge),
        (op::LOGICAL_NOT, [Bool(truth)]) => Some(Bool(!truth)),
        (op::NEGATE, [Int(number)]) => number.checked_neg().map(Int),
        ("optional.of", [value]) => Some(optional(Some(value.clone()))),
        ("hasValue", [value]) => as_optional(value).map(|optional| Bool(optional.value().is_some())),
        ("value", [value]) => as_optional(value).and_then(|optional| optional.value().cloned()),
        _ => return None,
    }))
}

fn conversion(name: &str, arguments: &[Value]) -> Option<Answer> {
    use Value::{Bool, Bytes, Duration, Float, Int, String, Timestamp};
    let [value] = arguments else { return None };
    Some(Answer(match (name, value) {
        ("dyn", _)
        | ("bool", Bool(_))
        | ("bytes", Bytes(_))
        | ("duration", Duration(_))
        | ("timestamp", Timestamp(_)) => Some(value.clone()),
        ("type", _) => Some(type_of(value)),
        ("bool", String(text)) => match text.as_str() {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(Bool(true)),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(Bool(false)),
            _ => None,
        },
        ("int", Timestamp(time)) => Some(Int(time.timestamp())),
        ("int", Duration(span)) => span.num_nanoseconds().map(Int),
        ("string", Bool(_) | Duration(_)) => print(value).map(Value::from),
        ("string", Bytes(bytes)) => str::from_utf8(bytes).ok().map(Value::from),
        ("string", Float(number)) => Some(floats::general(*number).into()),
        ("string", Timestamp(time)) => shorten_time(&time.to_rfc3339()).map(Value::from),
        _ => return None,
    }))
}

fn text(name: &str, arguments: &[Value]) -> Option<Answer> {
    use Value::{Bool, Int, List, String};
    let [String(text), arguments @ ..] = arguments else { return None };
    let most = |limit: &[Value]| match limit {
        [] => Some(usize::MAX),
        [Int(limit)] => usize::try_from(*limit).ok(),
        _ => None,
    };
    Some(Answer(match (name, arguments) {
        ("size", []) => count(text.chars().count()),
        ("contains", [String(part)]) => Some(Bool(text.contains(&**part))),
        ("startsWith", [String(part)]) => Some(Bool(text.starts_with(&**part))),
        ("endsWith", [String(part)]) => Some(Bool(text.ends_with(&**part))),
        ("format", [List(values)]) => format(text, values).map(Value::from),
        ("matches", [String(pattern)]) => patterns::compile(pattern).map(|regex| Bool(regex.is_match(text))),
        ("find", [String(pattern)]) => {
            patterns::compile(pattern).map(|regex| regex.find(text).map_or("", |found| found.as_str()).into())
        }
        ("findAll", [String(pattern), limit @ ..]) => {
            patterns::compile(pattern).zip(most(limit)).map(|(regex, most)| {
                regex.find_iter(text).take(most).map(|found| found.as_str()).collect::<Vec<_>>().into()
            })
        }
        ("split", [String(separator), limit @ ..]) if separator.is_empty() => most(limit).map(|most| {
            let starts: Vec<_> = text.char_indices().map(|(at, _)| at).take(most).chain([text.len()]).collect();
            starts.windows(2).map(|piece| &text[piece[0]..piece[1]]).collect::<Vec<_>>().into()
        }),
        ("lastIndexOf", [String(part), start])
            if !part.is_empty() && Some(start) >= count(text.chars().count()).as_ref() =>
        {
            Some(Int(-1))
        }
        _ => return None,
    }))
}

fn collection(name: &str, arguments: &[Value]) -> Option<Answer> {
    use Value::{Bool, Duration, Float, Int, List, Map, UInt};
    Some(Answer(match (name, arguments) {
        (op::IN, [item, List(items)]) => Some(Bool(items.contains(item))),
        (op::IN, [key, Map(fields)]) => Some(Bool(as_key(key).is_some_and(|key| fields.get(&key).is_some()))),
        ("contains", _) | ("reverse", [List(_)]) => None,
        ("size", [List(items)]) => count(items.len()),
        ("size", [Map(fields)]) => count(fields.map.len()),
        ("first", [List(items)]) => Some(optional(items.first().cloned())),
        ("last", [List(items)]) => Some(optional(items.last().cloned())),
        ("sum", [List(items)]) => match items.as_slice() {
            [] => Some(Int(0)),
            [first @ (Int(_) | UInt(_) | Float(_) | Duration(_)), rest @ ..] => {
                rest.iter().try_fold(first.clone(), |sum, item| (sum + item.clone()).ok())
            }
            _ => None,
        },
        ("optional.unwrap" | "unwrapOpt", [List(items)]) => (items.iter().map(as_optional))
            .collect::<Option<Vec<_>>>()
            .map(|optionals| optionals.iter().filter_map(|optional| optional.value()).collect::<Vec<_>>().into()),
        _ => return None,
    }))
}

fn kubernetes(name: &str, arguments: &[Value]) -> Option<Answer> {
    use Value::{Bool, List, Map, Opaque, String};
    Some(Answer(match (name, arguments) {
        ("hasConditions", [status]) => {
            let conditions = if let Map(fields) = status { fields.get(&KeyRef::String("conditions")) } else { None };
            Some(Bool(matches!(conditions, Some(List(conditions)) if !conditions.is_empty())))
        }
        ("isURL", [String(text)]) => Some(Bool(Url::parse(text).is_some())),
        ("url", [String(text)]) => Url::parse(text).map(|url| Opaque(Arc::new(url))),
        (_, [value]) => downcast::<Url>(value)?.get(name),
        _ => return None,
    }))
}

fn count(count: usize) -> Option<Value> {
    count.try_into().ok().map(Value::Int)
}
