//! CEL's operators and functions. Those that the crates lack, get wrong or make slow are answered here.

use std::{cmp::Ordering, ops, sync::Arc};

use cel::{
    Context, ExecutionError, IdedExpr, Value,
    common::ast::{CallExpr, Expr, operators as op},
    objects::{Key, KeyRef},
};
use k8s_openapi::jiff;
use kube_cel::KubeCelExt as _;

use super::{
    super::patterns,
    Outcome,
    values::{as_optional, optional, print, type_name, type_of},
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
        adapt(name, &mut arguments);
        match own(name, &arguments) {
            Answer::Is(value) => Ok(value),
            Answer::Refused => Err(refusal(&arguments)),
            Answer::AskTheCrates => match self.ask_the_crates(name, is_method, &arguments) {
                // They would read the hour or the day in the offset that the timestamp was written with.
                Ok(Value::Timestamp(time)) => Ok(Value::Timestamp(time.to_utc().fixed_offset())),
                Ok(found) if name == "format.named" => Ok(optional(Some(found).filter(|found| *found != Value::Null))),
                Ok(value) => Ok(value),
                Err(ExecutionError::UndeclaredReference(_)) => Err(format!("undeclared reference to '{name}'")),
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

/// Turns arguments that the crates mishandle into ones that give Go's result.
fn adapt(name: &str, arguments: &mut [Value]) {
    match (name, arguments) {
        ("timestamp", [argument]) => {
            if let Value::Int(seconds) = *argument
                && let Ok(time) = jiff::Timestamp::from_second(seconds)
            {
                *argument = time.to_string().into();
            }
        }
        // The crate prints a map in random order, which would change a message on every pass.
        ("format", [_, Value::List(values)]) => {
            let is_collection = |value: &&mut Value| matches!(value, Value::List(_) | Value::Map(_));
            Arc::make_mut(values).iter_mut().filter(is_collection).for_each(|value| *value = print(value).into());
        }
        _ => {}
    }
}

enum Answer {
    Is(Value),
    Refused,
    AskTheCrates,
}

fn own(name: &str, arguments: &[Value]) -> Answer {
    use Value::{Bool, Bytes, Duration, Float, Int, List, Map, Null, String, Timestamp};
    let compare = |left: &Value, right: &Value, accept: fn(Ordering) -> bool| match (left, right) {
        (Null, _) => None,
        (Bytes(left), Bytes(right)) => Some(accept(left.cmp(right)).into()),
        _ => left.partial_cmp(right).map(|order| accept(order).into()),
    };
    let count = |count: usize| count.try_into().ok().map(Int);
    let value = match (name, arguments) {
        (op::EQUALS, [left, right]) => Some(Bool(left == right)),
        (op::NOT_EQUALS, [left, right]) => Some(Bool(left != right)),
        (op::LESS, [left, right]) => compare(left, right, Ordering::is_lt),
        (op::LESS_EQUALS, [left, right]) => compare(left, right, Ordering::is_le),
        (op::GREATER, [left, right]) => compare(left, right, Ordering::is_gt),
        (op::GREATER_EQUALS, [left, right]) => compare(left, right, Ordering::is_ge),
        (op::IN, [item, List(items)]) => Some(Bool(items.contains(item))),
        (op::IN, [key, Map(fields)]) => {
            Some(Bool(TryInto::<Key>::try_into(key.clone()).is_ok_and(|key| fields.get(&key).is_some())))
        }

        ("size", [String(text)]) => count(text.chars().count()),
        ("size", [List(items)]) => count(items.len()),
        ("size", [Map(fields)]) => count(fields.map.len()),
        ("contains", [String(text), String(part)]) => Some(Bool(text.contains(&**part))),
        ("startsWith", [String(text), String(part)]) => Some(Bool(text.starts_with(&**part))),
        ("endsWith", [String(text), String(part)]) => Some(Bool(text.ends_with(&**part))),
        ("matches", [String(text), String(pattern)]) => patterns::compile(pattern).map(|it| Bool(it.is_match(text))),
        ("contains", _) => None,
        ("split", [String(text), String(separator)]) if separator.is_empty() => {
            Some(text.chars().map(|c| c.to_string()).collect::<Vec<_>>().into())
        }

        ("dyn", [value]) | ("bool", [value @ Bool(_)]) | ("timestamp", [value @ Timestamp(_)]) => Some(value.clone()),
        ("type", [value]) => Some(type_of(value)),
        ("bool", [String(text)]) => match text.as_str() {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(Bool(true)),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(Bool(false)),
            _ => None,
        },
        ("int", [Timestamp(time)]) => Some(Int(time.timestamp())),
        ("string", [value @ (Bool(_) | Duration(_) | Float(_) | Timestamp(_))]) => Some(print(value).into()),
        // The crate would drop the time zone in silence.
        (_, [Timestamp(_), zone]) if name.starts_with("get") && *zone != "UTC".into() => None,

        ("optional.of", [value]) => Some(optional(Some(value.clone()))),
        ("hasValue", [value]) => as_optional(value).map(|optional| Bool(optional.value().is_some())),
        ("value", [value]) => as_optional(value).and_then(|optional| optional.value().cloned()),
        ("first", [List(items)]) => Some(optional(items.first().cloned())),
        ("last", [List(items)]) => Some(optional(items.last().cloned())),
        ("optional.unwrap" | "unwrapOpt", [List(items)]) => (items.iter().map(as_optional))
            .collect::<Option<Vec<_>>>()
            .map(|optionals| optionals.iter().filter_map(|optional| optional.value()).collect::<Vec<_>>().into()),

        ("hasConditions", [status]) => {
            let conditions = if let Map(fields) = status { fields.get(&KeyRef::String("conditions")) } else { None };
            Some(Bool(matches!(conditions, Some(List(conditions)) if !conditions.is_empty())))
        }
        (op::LOGICAL_NOT, [Bool(truth)]) => Some(Bool(!truth)),
        (op::NEGATE, [Int(number)]) => number.checked_neg().map(Int),
        _ => return Answer::AskTheCrates,
    };
    value.map_or(Answer::Refused, Answer::Is)
}
