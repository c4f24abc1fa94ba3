//! In these tables `FLAG` stands for the flag's name and `POLICY` for the wanted DNS policy.

use super::*;

fn expand(text: &str) -> String {
    text.replace("FLAG", FLAG).replace("POLICY", POLICY)
}

fn pod(rest: &str) -> String {
    expand(&format!("apiVersion: v1\nkind: Pod\n{rest}"))
}

/// The container's first line is line 6.
fn pod_with_container(container: &str) -> String {
    pod(&format!("spec:\n  dnsPolicy: POLICY\n  containers:\n  - {container}"))
}

#[track_caller]
fn assert_converts(before: &str, after: &str) {
    for line_break in ["\n", "\r\n", "\r"] {
        for bom in ["", "\u{feff}"] {
            let [before, after] = [before, after].map(|text| bom.to_owned() + &text.replace('\n', line_break));
            assert_eq!(convert(&before).map_err(|error| error.to_string()).as_ref(), Ok(&after), "from {before:?}");
            assert_eq!(convert(&after).unwrap(), after);
        }
    }
}

#[test]
fn a_block_item_goes_with_its_lines() {
    for (before, after) in [
        ("- a\n- FLAG=X\n- b\n", "- a\n- b\n"),
        ("- FLAG=X\n- é\n- 'FLAG=Y'\n- \"FLAG=\"\n", "- é\n"),
        ("- a\n# stays\n- FLAG=X # goes\n\n# stays\n- b\n", "- a\n# stays\n\n# stays\n- b\n"),
        ("- FLAG\n# stays\n- X,Y\n- b\n", "# stays\n- b\n"),
        ("- --kubelet_preferred-address_types=X\n- b\n", "- b\n"),
        ("- \"\\x2d-kubelet-preferred-\\\n  address-types=X\"\n- b\n", "- b\n"),
        ("- FLAG=X,\n  Y\n- b\n", "- b\n"),
        ("- >- # goes\n  FLAG=X,\n  Y\n\n- b\n", "\n- b\n"),
        ("- |\n  FLAG=X\n# stays\n- b\n", "# stays\n- b\n"),
        ("-\n  # stays\n  FLAG=X\n- b\n", "  # stays\n- b\n"),
        ("- &unused !!str FLAG=X\n- b\n", "- b\n"),
        ("- a\n- FLAG=X", "- a"),
        ("- a\n- >-\n  FLAG=X", "- a"),
        ("- FLAG=X\n", ""),
        (
            "- FLAG-extra=X\n- --log=/kubelet-preferred-address-types\n",
            "- FLAG-extra=X\n- --log=/kubelet-preferred-address-types\n",
        ),
    ] {
        let [before, after] = [before, after].map(|items| {
            let lines = items.split_inclusive('\n').flat_map(|line| [if line == "\n" { "" } else { "    " }, line]);
            pod_with_container(&format!("args:\n{}", lines.collect::<String>()))
        });
        assert_converts(&before, &after);
    }
}

#[test]
fn a_flow_item_goes_with_one_comma() {
    for (before, after) in [
        ("[a, FLAG=X, b]", "[a, b]"),
        ("[FLAG=X, a]", "[a]"),
        ("[ a, FLAG=X ]", "[ a ]"),
        ("[a,'FLAG=X,Y',b]", "[a,b]"),
        ("[a , FLAG=X , b]", "[a , b]"),
        ("[a, FLAG=X,]", "[a, ]"),
        ("[FLAG=X]", "[]"),
        ("[FLAG, X,]", "[]"),
        ("[é, FLAG, X]", "[é]"),
        ("&list [!!str &item FLAG=X, &kept a]", "&list [&kept a]"),
        ("[a, FLAG=X,\n b]", "[a,\n b]"),
        ("[\n a,\n FLAG, X,\n\n b\n ]", "[\n a,\n\n b\n ]"),
        ("[\n a,\n FLAG=X\n ]", "[\n a\n ]"),
        ("[\n a,\n FLAG=X,\n ]", "[\n a,\n ]"),
        ("[\n FLAG=X\n ]", "[\n ]"),
        ("[\n a, # one, two\n FLAG=X\n ]", "[\n a # one, two\n ]"),
        ("[\n a, # one\n FLAG=X,\n ]", "[\n a, # one\n ]"),
        ("[\n FLAG=X, # stays\n b]", "[\n  # stays\n b]"),
        ("[ a\n , FLAG=X\n , b\n , FLAG=Y\n ]", "[ a\n , b\n ]"),
    ] {
        let [before, after] =
            [before, after].map(|list| pod_with_container(&format!("args: {}\n", list.replace("\n ", "\n      "))));
        assert_converts(&before, &after);
    }
}

#[test]
fn every_container_is_searched_and_nothing_else() {
    for (before, after) in [
        ("command: [a, FLAG]\n    args: [X, b]\n", "command: [a]\n    args: [b]\n"),
        ("args: [FLAG=X]\n  - {}\n  - command: [a, FLAG=X]\n", "args: []\n  - {}\n  - command: [a]\n"),
        ("args: &both [a, FLAG=X]\n  - args: *both\n", "args: &both [a]\n  - args: *both\n"),
        ("env: [{value: &f FLAG=X}]\n    args: [*f, a]\n", "env: [{value: &f FLAG=X}]\n    args: [a]\n"),
        ("args: [FLAG=X]\n  initContainers: [{args: [FLAG=X]}]\n", "args: []\n  initContainers: [{args: [FLAG=X]}]\n"),
        ("args: [FLAG=X]\n---\nargs: [FLAG=X\n", "args: []\n---\nargs: [FLAG=X\n"),
    ] {
        assert_converts(&pod_with_container(before), &pod_with_container(after));
    }
}

#[test]
fn an_existing_policy_has_only_its_value_replaced() {
    for (before, after) in [
        ("dnsPolicy:   Default  # why", "dnsPolicy:   POLICY  # why"),
        ("dnsPolicy: 'None'", "dnsPolicy: 'POLICY'"),
        ("\"dnsPolicy\": \"\"", "\"dnsPolicy\": \"POLICY\""),
        ("dnsPolicy:", "dnsPolicy: POLICY"),
        ("dnsPolicy: # unset\n  hostPID: true", "dnsPolicy: POLICY # unset\n  hostPID: true"),
        ("dnsPolicy: ~", "dnsPolicy: POLICY"),
        ("dnsPolicy:\n    !!str Default", "dnsPolicy:\n    !!str POLICY"),
        ("dnsPolicy: >-\n    Default\n", "dnsPolicy: >-\n    POLICY\n"),
        ("x: &p Default\n  dnsPolicy: *p", "x: &p Default\n  dnsPolicy: POLICY"),
        ("dnsPolicy: POLICY\n  dnsPolicy: None", "dnsPolicy: POLICY\n  dnsPolicy: POLICY"),
        ("dnsPolicy: None\n  dnsPolicy: POLICY", "dnsPolicy: None\n  dnsPolicy: POLICY"),
    ] {
        let [before, after] = [before, after].map(|entry| pod(&format!("spec:\n  containers: [{{}}]\n  {entry}")));
        assert_converts(&before, &after);
    }
}

#[test]
fn a_new_policy_copies_the_layout_of_its_neighbours() {
    // The new text stands between « and ».
    for marked in [
        "spec:\n«    dnsPolicy: POLICY\n»    containers: [{}]",
        "spec:\n  containers: [{}]\n\n«  dnsPolicy: POLICY\n»  # about hostPID\n  hostPID: true\n",
        "spec:\n  containers:\n  - x: |\n      # text\n«  dnsPolicy: POLICY\n»  hostPID: true\n",
        "spec: {containers: [{}], «dnsPolicy: POLICY, »hostPID: true}\n",
        "spec: {«\"dnsPolicy\":\"POLICY\",»\"containers\":[{}]}\n",
        "spec: {\n«  \"dnsPolicy\": \"POLICY\",\n»  \"containers\": [{}]\n }\n",
        "x: &x {dnsPolicy: None}\nspec:\n  hostPID: true\n  <<: *x\n«  dnsPolicy: POLICY\n»  containers: [{}]\n",
    ] {
        let parts: Vec<_> = marked.split(['«', '»']).collect();
        assert_converts(&pod(&[parts[0], parts[2]].concat()), &pod(&parts.concat()));
    }
}

#[test]
fn json_stays_json() {
    let json = |spec| expand(&format!("{{\n\t\"apiVersion\": \"v1\",\n\t\"kind\": \"Pod\",\n\t\"spec\": {spec}\n}}"));
    assert_converts(
        &json(r#"{"containers":[{"args":["a","FLAG=X"]}],"dnsPolicy":null}"#),
        &json(r#"{"containers":[{"args":["a"]}],"dnsPolicy":"POLICY"}"#),
    );
}

#[test]
fn what_cannot_be_edited_safely_is_refused_by_line_or_field() {
    let container = pod_with_container;
    for (text, problem) in [
        ("apiVersion: v1\nkind: ConfigMap".to_owned(), "line 2: not a v1 Pod"),
        ("apiVersion: v2\nkind: Pod".to_owned(), "`apiVersion: v1`"),
        ("- a list".to_owned(), "`kind: Pod`"),
        (format!("---\n---\n{}", container("{}")), "not a v1 Pod"),
        (pod(""), "no spec"),
        (pod("spec: text"), "line 3: spec.containers must be a list"),
        (pod("spec: {containers: []}"), "line 3: spec.containers must be a list"),
        (container("text"), "line 6: spec.containers[0] must be a mapping"),
        (container("command: a FLAG=X"), "line 6: spec.containers[0].command must be a list"),
        (container("args:\n    - FLAG: X"), "line 7: spec.containers[0].args[0] must be a string"),
        (container("args:\n    - |\n      exec a \\\n        FLAG=X\n"), "line 9: FLAG is part of a longer item"),
        (container("args: ['FLAG=X --secure-port=1']"), "longer item, spec.containers[0].args[0]"),
        (container("args: ['FLAG X']"), "longer item"),
        (container("args: [a --kubelet_preferred_address_types=X]"), "longer item"),
        (container("args: [a, FLAG]"), "line 6: FLAG has no value in spec.containers[0].args[1]"),
        (container("args: [FLAG, --secure-port=1]"), "has no value"),
        (container("args: &a [FLAG=X]\n  initContainers: [{args: *a}]"), "line 6: removing FLAG"),
        (container("args: [&f FLAG=X]\n    env: [{value: *f}]"), "line 6: removing FLAG"),
        (pod("spec: {containers: [{}], dnsPolicy: &p None}\nx: *p"), "setting spec.dnsPolicy"),
        (pod("spec: {containers: [{}], <<: {dnsPolicy: None}}"), "setting spec.dnsPolicy"),
        (pod("spec:\n  containers: [{}]\n  dnsPolicy: |\n    None\n"), "setting spec.dnsPolicy"),
        (pod("spec: {containers: [{}], dnsPolicy: [None]}"), "spec.dnsPolicy must be a string"),
    ] {
        let error = convert(&text).unwrap_err().to_string();
        assert!(error.contains(&expand(problem)), "{text:?}: {error}");
    }
}

#[test]
fn fuzz_a_manifest_is_refused_or_converted_for_good() {
    let block = pod("spec:\n  containers:\n  - command:\n    - a # note\n    - FLAG=X\n    - >-\n      b\n");
    let flow = pod("spec: {dnsPolicy: &p Default, containers: [{args: ['FLAG', \"X\", *p]}]}\n");
    crate::fuzz::texts(&[&block, &flow], |text| {
        if let Ok(converted) = convert(text) {
            assert_eq!(convert(&converted).unwrap(), converted);
        }
    });
}
