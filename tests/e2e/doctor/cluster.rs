//! The checks that every role makes of its cluster, and the printing, through the role `alibaba`.

use std::{net::TcpListener, time::SystemTime};

use lab::{Credential, Kubeconfig, Subject, alibaba::Alibaba};
use rustix::fs::{CWD, FileType, Mode, mknodat};
use serde_json::{Value, json};

use super::{Checks, DAY, cluster_in_the_past, examine, expired_certificate, once};
use crate::BINARY;

#[test]
fn a_cluster_out_of_reach_fails_once_and_says_why() {
    let mut lab = Alibaba::new(BINARY);
    let (user, now) = (Subject::new("operator", &["system:masters"]), SystemTime::now());
    let with = |identity| lab.cluster.kubeconfig(Credential::Certificate(identity));
    let ageing = with(lab.cluster.issue_certificate(&user, now - 300 * DAY..now + 5 * DAY));
    examine(lab.manager.log_in(&ageing)).none_fails().has("api-certificates", "warning", "client certificate expires");

    let expired = expired_certificate(&lab.cluster, &user);
    examine(lab.manager.log_in(&with(expired.clone())))
        .has("api", "failed", "renew")
        .has("api-certificates", "failed", "the client certificate expired")
        .has("permissions", "skipped", "depends on the check api")
        .has("cloud-reads", "ok", "");
    examine(lab.manager.log_in(&Kubeconfig { authority: expired.certificate, ..ageing.clone() }))
        .has("api", "failed", "certificate authority")
        .has("api-certificates", "failed", "the certificate authority expired");

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("https://{}", silent.local_addr().unwrap());
    let credential = Credential::Token("not-to-be-shown".into());
    lab.manager.log_in(&Kubeconfig { server, credential, ..ageing.clone() });
    Checks::of(&lab.manager.run_under(&["doctor", "--output=json", "--timeout=2s"]))
        .has("api", "failed", "no answer within 2s")
        .has("api-clock", "skipped", "api")
        .hides("not-to-be-shown");

    let (_stub, past) = cluster_in_the_past();
    examine(lab.manager.log_in(&past)).has("api-clock", "failed", "ahead of the server's");

    let mut anonymous: Value = serde_json::from_str(&ageing.to_yaml()).unwrap();
    anonymous["users"][0]["user"] = json!({});
    lab.manager.write("kubeconfig", anonymous.to_string());
    examine(&lab.manager).has("api", "failed", "sees no credential");

    mknodat(CWD, lab.manager.dir().join("pipe"), FileType::Fifo, Mode::RUSR, 0).unwrap();
    Checks::of(&lab.manager.flag("--cloud-config=pipe").run_under(&["doctor", "-o=json", "--timeout=1ms"]))
        .has("files", "failed", "pipe");
}

#[test]
fn the_lease_names_its_holder_and_the_text_has_a_line_for_each_check() {
    let mut lab = Alibaba::new(BINARY);
    lab.flag("--leader-elect");
    examine(&lab.manager).has("lease", "ok", "nobody has taken kube-system/ccm");
    lab.start().manager.wait_log("leading");
    once("lease", "ok", || examine(&lab.manager)).has("lease", "ok", "holds kube-system/ccm, and renewed it");
    lab.manager.kill();
    let spec = json!({"holderIdentity": "gone\u{1b}[2J\nok", "renewTime": "2001-01-01T00:00:00.000000Z"});
    lab.cluster.patch("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/ccm", &json!({"spec": spec}));
    let checks = examine(&lab.manager);
    checks.none_fails().has("lease", "warning", "stale");

    let printed = String::from_utf8(lab.manager.run_under(&["doctor", "--timeout=60s"]).stdout).unwrap();
    let lines: Vec<Vec<_>> = printed.lines().map(|line| line.split_whitespace().take(2).collect()).collect();
    let expected = checks.all().map(|check| vec![check["status"].as_str().unwrap(), check["name"].as_str().unwrap()]);
    let heads = lines.iter().filter(|words| words.first().is_some_and(|word| *word != "fix:")).cloned();
    assert_eq!(heads.collect::<Vec<_>>(), expected.chain([vec!["10", "ok,"]]).collect::<Vec<_>>(), "{printed}");
    assert!(printed.contains(" fix: ") && !printed.contains('\u{1b}'), "{printed}");

    examine(lab.manager.flag("--leader-elect-resource-namespace=default")).has("lease", "ok", "nobody has taken");
    assert_eq!(lab.cluster.get("/apis/coordination.k8s.io/v1/namespaces/default/leases/ccm"), None);
    examine(lab.manager.flag("--leader-elect-resource-namespace=mistyped")).has("lease", "failed", "no such namespace");
    lab.manager.log_in(&lab.cluster.grant_everything().unwrap());
    examine(&lab.manager).has("lease", "failed", "no such namespace");
}
