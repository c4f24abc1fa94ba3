use proptest::{prelude::*, sample::Index, sample::select, test_runner::RngSeed};
use serde_json::json;

use super::*;

/// A manifest, and the `args` that its conversion must leave.
#[derive(Clone, Debug)]
struct Case {
    text: String,
    kept: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
enum Layout {
    Block,
    Flow { separator: &'static str },
    Json { pretty: bool },
}

fn cases() -> impl Strategy<Value = Case> {
    let argument = prop_oneof![
        "--[a-z]{1,6}=[a-zé/]{1,6}".prop_map(|other| (vec![other], true)),
        "--kubelet[-_]preferred[-_]address[-_]types=[A-Z]{0,4}".prop_map(|flag| (vec![flag], false)),
        Just((vec![FLAG.to_owned(), "Hostname".to_owned()], false)),
    ];
    let layout = prop_oneof![
        Just(Layout::Block),
        select(&[",", ", ", " , ", ",\n      ", ", # note\n      ", "\n      , "][..])
            .prop_map(|separator| Layout::Flow { separator }),
        any::<bool>().prop_map(|pretty| Layout::Json { pretty }),
    ];
    let policy = proptest::option::of(select(&["Default", "None", POLICY][..]));
    let (quote, line_break) = (select(&["", "'", "\""][..]), select(&["\n", "\r\n"][..]));
    (prop::collection::vec(argument, 1..6), layout, policy, quote, line_break).prop_map(
        |(arguments, layout, policy, quote, line_break)| {
            let all: Vec<_> = arguments.iter().flat_map(|(items, _)| items.clone()).collect();
            let kept = arguments.into_iter().filter(|(_, kept)| *kept).flat_map(|(items, _)| items).collect();
            Case { text: render(&all, layout, policy, quote).replace('\n', line_break), kept }
        },
    )
}

fn data(arguments: &[String], policy: Option<&str>) -> Value {
    let mut pod =
        json!({"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [{"args": arguments}], "hostPID": true}});
    if let Some(policy) = policy {
        pod["spec"][POLICY_KEY] = policy.into();
    }
    pod
}

fn render(arguments: &[String], layout: Layout, policy: Option<&str>, quote: &str) -> String {
    let items: Vec<_> = arguments.iter().map(|argument| format!("{quote}{argument}{quote}")).collect();
    let list = match layout {
        Layout::Json { pretty: true } => return format!("{:#}", data(arguments, policy)),
        Layout::Json { pretty: false } => return data(arguments, policy).to_string(),
        Layout::Block => format!("\n    - {}", items.join("\n    # note\n    - ")),
        Layout::Flow { separator } => format!(" [{}]", items.join(separator)),
    };
    let policy = policy.map(|policy| format!("  dnsPolicy: {quote}{policy}{quote} # note\n")).unwrap_or_default();
    format!("# note ✓\napiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - args:{list}\n{policy}  hostPID: true\n")
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn another_parser_reads_the_wanted_pod(Case { text, kept } in cases()) {
        let converted = convert(&text).unwrap();
        let mut read: Value = if text.starts_with('{') {
            serde_json::from_str(&converted).unwrap()
        } else {
            serde_yaml::from_str(&converted).unwrap()
        };
        let arguments = &mut read["spec"]["containers"][0]["args"];
        if arguments.is_null() {
            *arguments = json!([]);
        }
        prop_assert_eq!(read, data(&kept, Some(POLICY)));
    }

    #[test]
    fn comments_and_line_breaks_stay(Case { text, .. } in cases()) {
        let converted = convert(&text).unwrap();
        prop_assert_eq!(converted.matches("# note").count(), text.matches("# note").count());
        let crlf_count = if text.contains('\r') { converted.matches('\n').count() } else { 0 };
        prop_assert_eq!(converted.matches("\r\n").count(), crlf_count);
    }

    #[test]
    fn a_converted_manifest_leaves_nothing_to_do(Case { text, .. } in cases()) {
        let converted = convert(&text).unwrap();
        prop_assert_eq!(convert(&converted).unwrap(), converted);
    }

    #[test]
    fn a_damaged_manifest_is_refused_or_converted_for_good(
        Case { mut text, .. } in cases(),
        damage in prop::collection::vec((any::<Index>(), 0..3usize, r#"[-\[\]{},:#&*!|>?'" \t\r\né\u{feff}]{0,2}"#), 1..3),
    ) {
        for (place, length, junk) in damage {
            let start = text.floor_char_boundary(place.index(text.len()));
            text.replace_range(start..text.ceil_char_boundary(start + length), &junk);
        }
        let is_yaml = |text: &str| serde_yaml::from_str::<serde::de::IgnoredAny>(text).is_ok();
        if let Ok(converted) = convert(&text) {
            // This parser descends from the same C library as the kubelet's.
            prop_assert!(is_yaml(&converted) || !is_yaml(&text), "{converted:?}");
            prop_assert_eq!(convert(&converted).unwrap(), converted);
        }
    }
}
