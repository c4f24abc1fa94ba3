//! Finding a kubeconfig, and reading it however it was written.

use std::fs;

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use lab::{Agent, Credential, Kubeconfig, object};
use serde_json::json;

use super::support::{agent, assert_fails, assert_holds, edit_kubeconfig};

fn token_of(kubeconfig: &Kubeconfig) -> &str {
    let Credential::Token(token) = &kubeconfig.credential else { panic!("the lab's agents use tokens") };
    token
}

#[test]
fn the_variable_may_list_files_that_are_merged_or_missing() {
    let mut agent = agent();
    let (path, users) = (agent.kubeconfig_path(), agent.dir().join("users"));
    edit_kubeconfig(&path, |kubeconfig| {
        fs::write(&users, json!({"current-context": "", "users": kubeconfig["users"].take()}).to_string()).unwrap();
    });
    agent.without_flag("--kubeconfig").env("KUBECONFIG", format!("missing:{}::{}", users.display(), path.display()));
    agent.start().wait_joined();
}

#[test]
fn the_flag_beats_the_variable() {
    agent().env("KUBECONFIG", "missing").start().wait_joined();
}

#[test]
fn the_kubeconfig_in_the_home_folder_is_never_used_unasked() {
    let mut agent = agent();
    fs::create_dir(agent.dir().join(".kube")).unwrap();
    fs::copy(agent.kubeconfig_path(), agent.dir().join(".kube/config")).unwrap();
    assert_fails(agent.without_flag("--kubeconfig"), "pass --kubeconfig or set KUBECONFIG");
    assert_eq!(agent.managed_requests(), []);
}

/// With comments, unused fields left empty or null, and folded base64.
fn as_a_template_writes_it(kubeconfig: &Kubeconfig) -> String {
    let authority = BASE64.encode(&kubeconfig.authority);
    let (head, tail) = authority.split_at(64);
    let (server, token) = (&kubeconfig.server, token_of(kubeconfig));
    format!(
        "# Generated.\n---\napiVersion: v1\nkind: Config\npreferences: {{}}\ncurrent-context: 'main' # the only one
contexts:\n- {{name: main, context: {{cluster: hub, user: me, namespace: ''}}}}
clusters:\n- name: hub\n  cluster:\n    server: {server}\n    certificate-authority: ''\n    proxy-url: ''
    tls-server-name: null\n    certificate-authority-data: |\n      {head}\n      {tail}
users:\n- name: me\n  user:\n    username: ''\n    password: ''\n    as: ''\n    client-certificate: ''
    client-key-data: ''\n    tokenFile: ''\n    exec: null\n    token: {token}\n---\n"
    )
}

fn joins_with_files_saved_as(encode: fn(&str) -> Vec<u8>) {
    let mut agent = agent();
    fs::write(agent.kubeconfig_path(), encode(&as_a_template_writes_it(agent.kubeconfig()))).unwrap();
    fs::write(agent.bootstrap_kubeconfig_path(), encode(&as_a_template_writes_it(agent.bootstrap_kubeconfig())))
        .unwrap();
    let config = format!("# TLS\nservingInfo:\n  certFile: ''\n  cipherSuites:\n  bindAddress: {}\n", agent.port());
    fs::write(agent.dir().join("config.yaml"), encode(&config)).unwrap();
    agent.without_flag("--listen").flag("--config=config.yaml").start().wait_joined();

    assert_eq!(agent.probe().wait("/healthz").status, 200);
    let written =
        String::from_utf8(object::bytes(&agent.hub_secret().unwrap()["data"]["kubeconfig"]).unwrap()).unwrap();
    let Kubeconfig { server, authority, .. } = agent.bootstrap_kubeconfig();
    let authority = BASE64.encode(authority);
    assert_holds(&written, &format!("- cluster:\n    certificate-authority-data: {authority}\n    server: {server}\n"));
}

#[test]
fn a_byte_order_mark_crlf_comments_and_empty_fields_change_nothing() {
    joins_with_files_saved_as(|text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into());
}

#[test]
fn utf_16_as_powershell_writes_it_is_read() {
    joins_with_files_saved_as(|text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect());
}

#[test]
fn paths_are_relative_to_the_kubeconfig_and_a_server_needs_no_scheme() {
    let mut agent = agent();
    let folder = agent.dir().join("elsewhere");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("ca.crt"), agent.managed().authority()).unwrap();
    fs::write(folder.join("token"), format!("{}\r\n", token_of(agent.kubeconfig()))).unwrap();
    fs::rename(agent.kubeconfig_path(), folder.join("config")).unwrap();
    edit_kubeconfig(&folder.join("config"), |kubeconfig| {
        let server = agent.managed().port().to_string();
        kubeconfig["clusters"][0]["cluster"] = json!({"server": server, "certificate-authority": "ca.crt"});
        kubeconfig["users"][0]["user"] = json!({"tokenFile": "token"});
    });
    agent.flag("--kubeconfig=elsewhere/config").start().wait_joined();
}

#[test]
fn a_broken_kubeconfig_is_named_and_never_quoted() {
    for path in [Agent::kubeconfig_path, Agent::bootstrap_kubeconfig_path] {
        let mut agent = agent();
        let path = path(&agent);
        for text in ["users:\n- user:\n    token: s3cret\n   name: [", "users:\n- name: a\n  user: s3cret\n", "s3cret"]
        {
            fs::write(&path, text).unwrap();
            assert_fails(&mut agent, &path.display().to_string());
        }
        assert!(!agent.log().contains("s3cret"), "{}", agent.log());
    }
}
