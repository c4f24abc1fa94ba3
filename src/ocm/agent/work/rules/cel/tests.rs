//! Every result here is also the Go agent's.

use serde_json::json;

use super::*;

fn object() -> serde_json::Value {
    json!({
        "labels": { "b": "2", "a/b": "1", "c": "3" },
        "spec": { "replicas": 3, "ratio": 0.5, "name": "wéb-1", "none": null, "password": "hunter2" },
        "status": { "at": "2024-05-06T07:08:09Z", "conditions": [
            { "type": "Ready", "status": "True" },
            { "type": "Old", "status": "False", "reason": "Gone" },
        ]},
        "many": (0..2000).collect::<Vec<_>>(),
    })
}

/// Each line is `expression  ⇒  result`, where the result is JSON or `error`.
fn check(table: &str, evaluate: fn(&str, serde_json::Value) -> Outcome<serde_json::Value>) {
    let object: serde_json::Value = serde_json::from_str(include_str!("cases/object.json")).unwrap();
    for line in table.lines() {
        let (expression, expected) = line.split_once("  ⇒  ").unwrap();
        let found = evaluate(expression, object.clone());
        assert_eq!(found.as_ref().map_or("error".into(), ToString::to_string), expected, "{expression}: {found:?}");
    }
}

#[test]
fn rules_give_what_they_give_in_go() {
    check(include_str!("cases/rules.txt"), |expression, object| test(expression, object).map(Into::into));
}

#[test]
fn messages_give_what_they_give_in_go() {
    check(include_str!("cases/messages.txt"), |expression, object| message(expression, object, true).map(Into::into));
}

#[test]
fn these_hold() {
    let cases = [
        "object.spec.replicas == 3 && object.spec.replicas < 3.5 && object.spec.ratio > 0",
        "type(object.spec.replicas) == int && type(object.spec.name) == string",
        "has(object.spec.none) && !has(object.spec.missing) && !has(object.spec.name.deeper)",
        "object.?missing.deeper.orValue(1) == 1 && object.?spec.replicas.orValue(object.missing) == 3",
        "!object.status.conditions[?5].type.hasValue() && [?object.?missing, ?object.?spec].size() == 1",
        "object.?spec.name.optMap(name, name + '!') == optional.of('wéb-1!')",
        "(object.missing || true) && !(object.missing && false)",
        "object.status.conditions.exists(c, c.reason == 'Gone')",
        "!object.status.conditions.all(c, c.reason == 'Other')",
        "object.status.conditions.exists_one(c, c.status == 'True')",
        "object.status.conditions.filter(c, c.status == 'True').map(c, [c.type].map(t, t)) == [['Ready']]",
        "hasConditions(object.status) && !hasConditions(object.spec) && !hasConditions({'conditions': []})",
        "'a/b' in object.labels && object.labels['a/b'] == object.labels.`a/b`",
        "object.spec.name.size() == 5 && object.spec.name.upperAscii().split('-') == ['WéB', '1']",
        "'abc'.split('') == ['a', 'b', 'c']",
        r"object.spec.name.matches('^w.b-\\d$') && !object.spec.name.matches(r'^\w+-1$') && '{a}'.matches('{a}')",
        "'%d %s'.format([object.spec.replicas, [object.labels]]) == '3 [{a/b: 1, b: 2, c: 3}]'",
        r#""a\'b\"" == '''a'b"''' && r'\d' == '\\d' && !!true && --1 == 1 && 1--1 == 2 // it's !!"#,
        "quantity('1Gi') == quantity('1024Mi') && quantity('1').isGreaterThan(quantity('500m'))",
        "semver('1.2.3').isLessThan(semver('1.10.0')) && url('https://example.com:8443').getPort() == '8443'",
        "cidr('10.0.0.0/8').containsIP(ip('10.1.1.1')) && format.dns1123Label().validate('Not_ok').hasValue()",
        "format.named('uuid').hasValue() && !format.named('other').hasValue()",
        "string(timestamp(object.status.at) + duration('1.5s')) == '2024-05-06T07:08:10.5Z'",
        "timestamp('2024-01-01T10:00:00+02:00').getHours() == 8 && int(timestamp(60)) == 60",
        "string(duration('1h')) == '3600s'",
        "object.many.map(n, n * 2).all(n, n < 2 * object.many.size()) && object.many.max() == 1999",
    ];
    for expression in cases {
        assert_eq!(test(expression, object()), Ok(true), "{expression}");
    }
}

#[test]
fn these_fail_without_quoting_the_object() {
    let cases = [
        ("object.spec.missing == 1", "no such key: missing"),
        ("object.spec.password.deeper", "no such key: deeper"),
        ("object.labels[object.spec.password] == ''", "no such key or index"),
        ("object.status.conditions.all(c, c.reason == 'Gone')", "no such key: reason"),
        ("object.spec.password", "its result has type string, not bool"),
        ("object.spec.password + 1 == 2", "+ fails on its arguments (string, int)"),
        ("int(object.spec.password) == 2", "int fails on its arguments (string)"),
        ("object.spec.replicas / 0 == 1", "/ overflows or divides by zero"),
        ("true || size(object.spec.password) != '0'", "!= needs int where it has string"),
        ("result", "undeclared reference to 'result'"),
        ("object.unknown()", "there is no method unknown()"),
        ("true || size(object, 1)", "there is no function size(_, _)"),
        ("Thing{a: 1} == 1", "there are no message types to construct"),
        ("object.many.all(a, object.many.all(b, true)) || true", "it takes more than 1000000 steps"),
    ];
    for (expression, expected) in cases {
        assert_eq!(test(expression, object()), Err(expected.into()), "{expression}");
    }
}

#[test]
fn a_syntax_error_gives_its_place() {
    let error = test("true &&\n  )", object()).unwrap_err();
    assert!(error.starts_with("line 2, column 3: "), "{error}");
}

#[test]
fn a_message_sees_the_result_and_must_be_a_string() {
    assert_eq!(message("result ? 'up' : object.spec.name", object(), false), Ok("wéb-1".into()));
    assert_eq!(message("result", object(), true), Err("its result has type bool, not string".into()));
}

#[test]
fn fuzz_an_expression_gives_a_result_or_an_error() {
    let lines = include_str!("cases/rules.txt").lines().chain(include_str!("cases/messages.txt").lines());
    let samples: Vec<_> = lines.map(|line| line.split_once("  ⇒  ").unwrap().0).collect();
    let object: serde_json::Value = serde_json::from_str(include_str!("cases/object.json")).unwrap();
    let fuzz = move || crate::fuzz::texts(&samples, |expression| drop(message(expression, object.clone(), true)));
    // The parser recurses, and a debug build's frames are large.
    std::thread::Builder::new().stack_size(256 << 20).spawn(fuzz).unwrap().join().unwrap();
}
