//! Walks a parsed expression.
//!
//! The crate's own walk cannot serve: it counts no cost, copies a subtree at every field selection, fails `a.?b`
//! on a missing field, and gives `false` for a field of anything but a map.

use std::{collections::HashMap, mem, sync::Arc};

use cel::{
    IdedExpr, Value,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, ListExpr, MapExpr, SelectExpr, operators as op},
    objects::{Key, Map},
};

use super::{
    Outcome,
    functions::Functions,
    values::{as_key, as_optional, optional, type_name, type_named},
};

/// The Go agent's cost limit. A step here never costs more than it does there.
const MAX_STEPS: usize = 1_000_000;

pub struct Interpreter<'a> {
    functions: Functions,
    /// Innermost last. An accumulator may hold an error, which a later item can still outweigh.
    variables: Vec<(&'a str, Outcome)>,
    steps: usize,
}

impl<'a> Interpreter<'a> {
    pub fn run(tree: &'a IdedExpr, variables: &[(&'a str, Value)]) -> Outcome {
        let variables = variables.iter().map(|(name, value)| (*name, Ok(value.clone()))).collect();
        let mut interpreter = Self { functions: Functions::new(), variables, steps: 0 };
        let outcome = interpreter.evaluate(tree);
        // `||` and `&&` can absorb any error, and must not absorb this one.
        interpreter.spend(0).and(outcome)
    }

    fn spend(&mut self, steps: usize) -> Outcome<()> {
        self.steps += steps;
        if self.steps > MAX_STEPS { Err(format!("it takes more than {MAX_STEPS} steps")) } else { Ok(()) }
    }

    fn evaluate(&mut self, tree: &'a IdedExpr) -> Outcome {
        match &tree.expr {
            Expr::Literal(literal) => literal.to_val().as_ref().try_into().map_err(|_| "a literal is invalid".into()),
            Expr::Ident(name) => self.variable(name),
            Expr::Select(select) => self.select(select),
            Expr::Call(call) => self.call(call),
            Expr::List(list) => self.list(list),
            Expr::Map(map) => self.map(map),
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
            Expr::Struct(_) | Expr::Unspecified => Err("there are no message types to construct".into()),
        }
    }

    fn variable(&mut self, name: &str) -> Outcome {
        let Some((_, value)) = self.variables.iter_mut().rfind(|(known, _)| *known == name) else {
            return type_named(name).ok_or_else(|| format!("undeclared reference to '{name}'"));
        };
        match value {
            // Only macros can name this accumulator, and they read it once a round. Moving it lets it grow in place.
            Ok(list @ Value::List(_)) if name.starts_with('@') => Ok(mem::replace(list, Value::Null)),
            _ => value.clone(),
        }
    }

    fn select(&mut self, SelectExpr { operand, field, test }: &'a SelectExpr) -> Outcome {
        self.spend(1)?;
        let (container, key) = (self.evaluate(operand)?, field.trim_matches('`').into());
        if *test {
            return Ok(look_up(&container, &key)?.is_some().into());
        }
        member(&container, &key)?.ok_or_else(|| format!("no such key: {field}"))
    }

    fn call(&mut self, call: &'a CallExpr) -> Outcome {
        match (call.func_name.as_str(), call.target.as_deref(), call.args.as_slice()) {
            (op::CONDITIONAL, None, [test, then, otherwise]) => {
                let branch = if self.truth(test)? { then } else { otherwise };
                self.evaluate(branch)
            }
            (name @ (op::LOGICAL_OR | op::LOGICAL_AND), None, [left, right]) => {
                self.either(left, right, name == op::LOGICAL_OR).map(Value::Bool)
            }
            (op::NOT_STRICTLY_FALSE, None, [test]) => Ok(self.truth(test).unwrap_or(true).into()),
            (name @ (op::INDEX | op::OPT_INDEX | op::OPT_SELECT), None, [container, key]) => {
                self.spend(1)?;
                let (container, value) = (self.evaluate(container)?, self.evaluate(key)?);
                if name != op::INDEX {
                    return Ok(optional(look_up(&container, &value)?.cloned()));
                }
                member(&container, &value)?.ok_or_else(|| match (&key.expr, value) {
                    (Expr::Literal(_), Value::String(name)) => format!("no such key: {name}"),
                    _ => "no such key or index".into(),
                })
            }
            (name @ ("or" | "orValue"), Some(target), [fallback]) => match self.content(target)? {
                Some(content) => Ok(if name == "or" { optional(Some(content)) } else { content }),
                None => self.evaluate(fallback),
            },
            (name @ ("optMap" | "optFlatMap"), Some(target), [IdedExpr { expr: Expr::Ident(variable), .. }, body]) => {
                let Some(content) = self.content(target)? else { return Ok(optional(None)) };
                self.variables.push((variable, Ok(content)));
                let mapped = self.evaluate(body);
                self.variables.pop();
                if name == "optMap" { Ok(optional(Some(mapped?))) } else { mapped }
            }
            (name, target, arguments) => self.function(name, target, arguments),
        }
    }

    fn function(&mut self, name: &str, target: Option<&'a IdedExpr>, arguments: &'a [IdedExpr]) -> Outcome {
        self.spend(1)?;
        let values = target.into_iter().chain(arguments).map(|tree| self.evaluate(tree)).collect::<Outcome<_>>()?;
        self.functions.call(name, target.is_some(), values)
    }

    fn truth(&mut self, tree: &'a IdedExpr) -> Outcome<bool> {
        match self.evaluate(tree)? {
            Value::Bool(truth) => Ok(truth),
            other => Err(format!("expected bool, found {}", type_name(&other))),
        }
    }

    /// A side that is `decisive` settles the result, even if the other side fails.
    fn either(&mut self, left: &'a IdedExpr, right: &'a IdedExpr, decisive: bool) -> Outcome<bool> {
        let left = self.truth(left);
        if left == Ok(decisive) {
            return left;
        }
        let right = self.truth(right);
        if right == Ok(decisive) { right } else { left.and(right) }
    }

    /// What an optional holds.
    fn content(&mut self, tree: &'a IdedExpr) -> Outcome<Option<Value>> {
        let value = self.evaluate(tree)?;
        let optional =
            as_optional(&value).ok_or_else(|| format!("expected an optional, found {}", type_name(&value)))?;
        Ok(optional.value().cloned())
    }

    fn list(&mut self, list: &'a ListExpr) -> Outcome {
        let mut items = Vec::new();
        for (place, item) in list.elements.iter().enumerate() {
            let is_optional = list.optional_indices.contains(&place);
            items.extend(if is_optional { self.content(item)? } else { Some(self.evaluate(item)?) });
        }
        Ok(Value::List(Arc::new(items)))
    }

    fn map(&mut self, map: &'a MapExpr) -> Outcome {
        let mut fields = HashMap::<Key, Value>::new();
        for entry in &map.entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else { return Err("a map entry lacks its key".into()) };
            let key = self.evaluate(&entry.key)?.try_into().map_err(|key| format!("{} is no key", type_name(&key)))?;
            let value = if entry.optional { self.content(&entry.value)? } else { Some(self.evaluate(&entry.value)?) };
            fields.extend(value.map(|value| (key, value)));
        }
        Ok(Value::Map(Map { map: Arc::new(fields) }))
    }

    fn comprehension(&mut self, comprehension: &'a ComprehensionExpr) -> Outcome {
        let items = match self.evaluate(&comprehension.iter_range)? {
            Value::List(items) => items,
            Value::Map(fields) => {
                // In a fixed order, so that a message made from a map does not change on every pass.
                let mut keys: Vec<_> = fields.map.keys().collect();
                keys.sort_unstable();
                Arc::new(keys.into_iter().map(Value::from).collect())
            }
            other => return Err(format!("cannot iterate over {}", type_name(&other))),
        };
        let (accumulator, initial) = (self.variables.len(), self.evaluate(&comprehension.accu_init));
        self.variables.extend([(&*comprehension.accu_var, initial), (&*comprehension.iter_var, Ok(Value::Null))]);
        for item in items.iter() {
            if self.spend(1).is_err() || self.truth(&comprehension.loop_cond) == Ok(false) {
                break;
            }
            self.variables[accumulator + 1].1 = Ok(item.clone());
            let next = self.evaluate(&comprehension.loop_step);
            // Only `all` and `exists`, which gather a bool, can recover from an error.
            let is_final = next.is_err() && matches!(comprehension.loop_cond.expr, Expr::Literal(_));
            self.variables[accumulator].1 = next;
            if is_final {
                break;
            }
        }
        let outcome = self.evaluate(&comprehension.result);
        self.variables.truncate(accumulator);
        outcome
    }
}

/// Once a chain of selections is optional, it stays so.
fn member(container: &Value, key: &Value) -> Outcome<Option<Value>> {
    let found = look_up(container, key)?.cloned();
    Ok(if as_optional(container).is_some() { Some(optional(found)) } else { found })
}

fn look_up<'v>(container: &'v Value, key: &Value) -> Outcome<Option<&'v Value>> {
    if let Some(optional) = as_optional(container) {
        return optional.value().map_or(Ok(None), |content| look_up(content, key));
    }
    match (container, as_key(key)) {
        (Value::Map(fields), key) => Ok(key.and_then(|key| fields.get(&key))),
        (Value::List(items), Some(Key::Int(index))) => Ok(usize::try_from(index).ok().and_then(|at| items.get(at))),
        (Value::List(items), Some(Key::Uint(index))) => Ok(usize::try_from(index).ok().and_then(|at| items.get(at))),
        (Value::List(_), _) => Err(format!("cannot index a list with {}", type_name(key))),
        _ => Ok(None),
    }
}
