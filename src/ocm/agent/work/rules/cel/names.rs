//! Resolves every name before anything runs, so that a misspelling shows even in a branch that is not taken yet.
//!
//! The crates offer more functions than the Go agent, and ignore surplus arguments. A rule that relied on either
//! would break on a cluster with the Go agent.

use cel::{
    IdedExpr,
    common::ast::{CallExpr, EntryExpr, Expr},
};

use super::{Outcome, types, values::type_named};

/// By the number of arguments.
const FUNCTIONS: [&str; 3] = [
    "optional.none format.byte format.date format.datetime format.dns1035Label format.dns1035LabelPrefix \
     format.dns1123Label format.dns1123LabelPrefix format.dns1123Subdomain format.dns1123SubdomainPrefix \
     format.labelValue format.qualifiedName format.uri format.uuid",
    "bool bytes double duration dyn int size string timestamp type uint hasConditions strings.quote format.named \
     optional.of optional.ofNonZeroValue optional.unwrap cidr isCIDR ip isIP ip.isCanonical quantity isQuantity sign \
     semver isSemver url isURL",
    "matches",
];

/// By the number of arguments after the target.
const METHODS: [&str; 4] = [
    "size hasValue value first last unwrapOpt join lowerAscii upperAscii reverse trim isSorted max min sum \
     getDate getDayOfMonth getDayOfWeek getDayOfYear getFullYear getHours getMilliseconds getMinutes getMonth \
     getSeconds getEscapedPath getHost getHostname getPort getQuery getScheme asApproximateFloat asInteger isInteger \
     family isGlobalUnicast isLinkLocalMulticast isLinkLocalUnicast isLoopback isUnspecified ip masked prefixLength \
     major minor patch",
    "or orValue contains endsWith startsWith matches find findAll charAt format indexOf lastIndexOf join split \
     substring getDate getDayOfMonth getDayOfWeek getDayOfYear getFullYear getHours getMilliseconds getMinutes \
     getMonth getSeconds add sub compareTo isGreaterThan isLessThan containsCIDR containsIP validate",
    "optMap optFlatMap findAll indexOf lastIndexOf replace split substring",
    "replace",
];

/// Also joins the parts of a name such as `ip.isCanonical` or `net.IP`, which the parser takes for a selection.
pub fn resolve(tree: &mut IdedExpr, variables: &[&str]) -> Outcome<()> {
    if let Some(name) = dotted(tree).filter(|name| type_named(name).is_some()) {
        tree.expr = Expr::Ident(name);
        return Ok(());
    }
    match &mut tree.expr {
        Expr::Literal(_) => Ok(()),
        Expr::Ident(name) if variables.contains(&name.as_str()) => Ok(()),
        Expr::Ident(name) => Err(format!("undeclared reference to '{name}'")),
        Expr::Select(select) => resolve(&mut select.operand, variables),
        Expr::Call(call) => resolve_call(call, variables),
        Expr::List(list) => list.elements.iter_mut().try_for_each(|item| resolve(item, variables)),
        Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| match &mut entry.expr {
            EntryExpr::MapEntry(entry) => resolve(&mut entry.key, variables).and(resolve(&mut entry.value, variables)),
            EntryExpr::StructField(_) => Ok(()),
        }),
        Expr::Comprehension(each) => {
            let each = &mut **each;
            resolve(&mut each.iter_range, variables)?;
            resolve(&mut each.loop_step, &[variables, &[&each.accu_var, &each.iter_var]].concat())
        }
        Expr::Struct(_) | Expr::Unspecified => Err("there are no message types to construct".into()),
    }
}

fn resolve_call(CallExpr { func_name: name, target, args }: &mut CallExpr, variables: &[&str]) -> Outcome<()> {
    let lists = |names: &str, name: &str| names.split(' ').any(|known| known == name);
    if let Some(full) = target.as_deref().and_then(dotted).map(|namespace| format!("{namespace}.{name}"))
        && FUNCTIONS.iter().any(|names| lists(names, &full))
    {
        (*name, *target) = (full, None);
    }
    let (kind, table) = if target.is_some() { ("method", &METHODS[..]) } else { ("function", &FUNCTIONS[..]) };
    let is_operator =
        name.starts_with(['@', '!', '-']) || (name.starts_with('_') && !name.contains(char::is_alphanumeric));
    if !is_operator && !table.get(args.len()).is_some_and(|names| lists(names, name)) {
        return Err(format!("there is no {kind} {name}({})", vec!["_"; args.len()].join(", ")));
    }
    target.iter_mut().try_for_each(|target| resolve(target, variables))?;
    match (name.as_str(), args.as_mut_slice()) {
        ("optMap" | "optFlatMap", [IdedExpr { expr: Expr::Ident(variable), .. }, body]) => {
            resolve(body, &[variables, &[variable]].concat())
        }
        (_, arguments) => {
            arguments.iter_mut().try_for_each(|argument| resolve(argument, variables))?;
            types::check(name, arguments)
        }
    }
}

fn dotted(tree: &IdedExpr) -> Option<String> {
    match &tree.expr {
        Expr::Ident(name) => Some(name.clone()),
        Expr::Select(select) if !select.test => Some(format!("{}.{}", dotted(&select.operand)?, select.field)),
        _ => None,
    }
}
