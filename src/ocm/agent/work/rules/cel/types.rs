//! Refuses an operator whose operands cannot fit whatever the object holds, such as `size(x) != '0'`. If it ran, it
//! would give a verdict, where the Go agent reports the mistake. Only scalar types are worked out.

use cel::{
    IdedExpr,
    common::ast::{CallExpr, Expr, LiteralValue, operators as op},
};

use super::Outcome;

const COMPARISONS: [&str; 6] = [op::EQUALS, op::NOT_EQUALS, op::LESS, op::LESS_EQUALS, op::GREATER, op::GREATER_EQUALS];
const ARITHMETIC: [&str; 5] = [op::ADD, op::SUBSTRACT, op::MULTIPLY, op::DIVIDE, op::MODULO];
const LOGIC: [&str; 3] = [op::LOGICAL_AND, op::LOGICAL_OR, op::LOGICAL_NOT];

pub fn check(name: &str, operands: &[IdedExpr]) -> Outcome<()> {
    let expect = |wanted, tree| match (wanted, scalar(tree)) {
        (Some(wanted), Some(found)) if wanted != found => {
            Err(format!("{} needs {wanted} where it has {found}", name.replace('_', "")))
        }
        _ => Ok(()),
    };
    match operands {
        _ if LOGIC.contains(&name) => operands.iter().try_for_each(|operand| expect(Some("bool"), operand)),
        [test, then, otherwise] if name == op::CONDITIONAL => {
            expect(Some("bool"), test).and(expect(scalar(then), otherwise))
        }
        [left, right] if COMPARISONS.contains(&name) || ARITHMETIC.contains(&name) => expect(scalar(left), right),
        _ => Ok(()),
    }
}

/// `None` if it is no scalar, or depends on the object.
fn scalar(tree: &IdedExpr) -> Option<&str> {
    match &tree.expr {
        Expr::Literal(LiteralValue::Boolean(_)) => Some("bool"),
        Expr::Literal(LiteralValue::Double(_)) => Some("double"),
        Expr::Literal(LiteralValue::Int(_)) => Some("int"),
        Expr::Literal(LiteralValue::String(_)) => Some("string"),
        Expr::Literal(LiteralValue::UInt(_)) => Some("uint"),
        Expr::Select(select) => select.test.then_some("bool"),
        Expr::Call(CallExpr { func_name, args, .. }) => match func_name.as_str() {
            name @ ("bool" | "double" | "int" | "string" | "uint") => Some(name),
            "size" => Some("int"),
            "contains" | "endsWith" | "startsWith" | "matches" | "hasConditions" | "hasValue" | op::IN => Some("bool"),
            name if COMPARISONS.contains(&name) || LOGIC.contains(&name) => Some("bool"),
            name if ARITHMETIC.contains(&name) => args.iter().find_map(scalar),
            _ => None,
        },
        _ => None,
    }
}
