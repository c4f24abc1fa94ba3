//! Turns condition rules into conditions.

use serde_json::Value;
use tracing::warn;

use super::{
    sandbox::{Allowance, Failure, Task},
    well_known,
};
use crate::{
    ocm::api::work::ConditionRule,
    runtime::conditions::{Condition, Truth},
};

const EVALUATED: &str = "ConditionRuleEvaluated";
const EXPRESSION_ERROR: &str = "ConditionRuleExpressionError";
pub const INTERNAL_ERROR: &str = "ConditionRuleInternalError";
const INVALID: &str = "ConditionRuleInvalid";

pub async fn evaluate(allowance: &mut Allowance<'_>, object: &Value, rules: &[ConditionRule]) -> Vec<Condition> {
    let mut conditions = Vec::new();
    for rule in rules {
        let kind = &rule.condition;
        if !is_condition_type(kind) {
            // The API server would refuse the work's whole status.
            warn!(condition = format!("{kind:.100}"), "skipping a rule whose condition is not a valid type");
            continue;
        }
        match condition(allowance, object, rule).await {
            Ok(condition) => conditions.extend(condition),
            Err(failure) => conditions.push(match failure {
                Failure::Expression(problem) | Failure::Exhausted(problem) => {
                    Condition::new(kind, Truth::False, EXPRESSION_ERROR, problem)
                }
                Failure::Sandbox(problem) => Condition::new(kind, Truth::Unknown, INTERNAL_ERROR, problem),
            }),
        }
    }
    conditions
}

async fn condition(
    allowance: &mut Allowance<'_>,
    object: &Value,
    rule: &ConditionRule,
) -> Result<Option<Condition>, Failure> {
    let (holds, built_in_message) = match rule.kind.as_str() {
        "CEL" => (all_hold(allowance, object, &rule.cel_expressions).await?, None),
        "WellKnownConditions" => match well_known::judge(object, &rule.condition) {
            Some(Ok(verdict)) => (verdict.holds, Some(verdict.message)),
            Some(Err(problem)) => return Err(Failure::Expression(problem.into())),
            None => return Ok(None),
        },
        other => {
            let message = format!("the rule's type is {other:?}: use CEL or WellKnownConditions");
            return Ok(Some(Condition::new(&rule.condition, Truth::Unknown, INVALID, message)));
        }
    };

    // In the Go agent a built-in message is a `messageExpression`, so it too wins over `message`.
    let computed = match rule.message_expression.as_str() {
        "" => built_in_message.unwrap_or_default(),
        expression => match allowance.run(Task::Message { result: holds }, expression, object).await {
            Ok(message) => message.as_str().unwrap_or_default().into(),
            Err(failure) => format!("messageExpression: {failure}"),
        },
    };
    let plain = format!("Manifest is {}{}", if holds { "" } else { "not " }, rule.condition);
    let message = [&computed, &rule.message].into_iter().find(|message| !message.is_empty()).unwrap_or(&plain);
    Ok(Some(Condition::new(&rule.condition, if holds { Truth::True } else { Truth::False }, EVALUATED, message)))
}

async fn all_hold(allowance: &mut Allowance<'_>, object: &Value, expressions: &[String]) -> Result<bool, Failure> {
    for (place, expression) in expressions.iter().enumerate() {
        let name = |problem| format!("celExpressions[{place}]: {problem}");
        match allowance.run(Task::Test, expression, object).await {
            Ok(Value::Bool(true)) => {}
            Ok(_) => return Ok(false),
            Err(Failure::Expression(problem)) => return Err(Failure::Expression(name(problem))),
            Err(Failure::Exhausted(problem)) => return Err(Failure::Exhausted(name(problem))),
            Err(failure) => return Err(failure),
        }
    }
    Ok(true)
}

/// The schema of `Condition::kind`, spelled out so that the agent never pages in the regex engine.
fn is_condition_type(text: &str) -> bool {
    let is_word = |word: &str, edge: fn(char) -> bool, inner: &str| {
        word.starts_with(edge) && word.ends_with(edge) && word.chars().all(|c| edge(c) || inner.contains(c))
    };
    let is_label = |label| is_word(label, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-");
    let (domain, name) = text.split_once('/').map_or((None, text), |(domain, name)| (Some(domain), name));
    text.len() <= 316
        && domain.is_none_or(|domain| domain.split('.').all(is_label))
        && is_word(name, |c| c.is_ascii_alphanumeric(), "-_.")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::{super::sandbox::Sandbox, *};
    use crate::runtime::crd::QUALIFIED_NAME;

    #[tokio::test]
    async fn rules_without_expressions_are_judged_in_the_agent() {
        let job = |kind, status| {
            let conditions = json!([{ "type": kind, "status": status }]);
            json!({ "apiVersion": "batch/v1", "kind": "Job", "status": { "conditions": conditions } })
        };
        let pod = |phase: Option<&str>| json!({ "apiVersion": "v1", "kind": "Pod", "status": { "phase": phase } });
        let rule = |kind, condition, message| json!({ "type": kind, "condition": condition, "message": message });
        let complete = || rule("WellKnownConditions", "Complete", "hidden by the built-in message");
        let invalid = r#"the rule's type is "Lua": use CEL or WellKnownConditions"#;
        let cases = [
            (job("Complete", "True"), complete(), Some((Truth::True, EVALUATED, "Job is finished"))),
            (job("Failed", "True"), complete(), Some((Truth::True, EVALUATED, "Job is finished"))),
            (job("Failed", "False"), complete(), Some((Truth::False, EVALUATED, "Job is not finished"))),
            (job("Suspended", "True"), complete(), Some((Truth::False, EVALUATED, "Job is not finished"))),
            (pod(Some("Failed")), complete(), Some((Truth::True, EVALUATED, "Pod is in phase Failed"))),
            (pod(Some("Running")), complete(), Some((Truth::False, EVALUATED, "Pod is in phase Running"))),
            (pod(None), complete(), Some((Truth::False, EXPRESSION_ERROR, "no such key: phase"))),
            (json!({ "apiVersion": "example.com/v1", "kind": "Job" }), complete(), None),
            (pod(None), rule("WellKnownConditions", "Ready", ""), None),
            (pod(None), rule("CEL", "Ready", ""), Some((Truth::True, EVALUATED, "Manifest is Ready"))),
            (pod(None), rule("CEL", "Ready", "mine"), Some((Truth::True, EVALUATED, "mine"))),
            (pod(None), rule("CEL", "not a type", ""), None),
            (pod(None), rule("Lua", "Ready", ""), Some((Truth::Unknown, INVALID, invalid))),
        ];
        for (object, rule, expected) in cases {
            let rules = [serde_json::from_value(rule).unwrap()];
            let conditions = evaluate(&mut Sandbox::default().allowance(), &object, &rules).await;
            let found = conditions.first().map(|found| (found.status, &*found.reason, &*found.message));
            assert_eq!(found, expected, "{object} {rules:?}");
        }
    }

    proptest! {
        #[test]
        fn a_type_is_valid_exactly_if_the_schema_takes_it(text in "([aaA1._-]{0,4}/)?[aaA1._/ é-]{0,4}") {
            prop_assert_eq!(is_condition_type(&text), regex::Regex::new(QUALIFIED_NAME).unwrap().is_match(&text));
        }
    }
}
