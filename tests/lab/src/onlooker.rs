//! Someone who may only read a cluster, and runs `deckhand plan` on it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::control_plane::must;
use crate::object::{items, text};
use crate::process::output_of;
use crate::{AuditedRequest, ControlPlane, Credential, Sandbox, eventually};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub struct Onlooker<'a> {
    cluster: &'a ControlPlane,
    user: String,
    kubeconfig: PathBuf,
    sandbox: Sandbox,
}

/// One plan, made once as text and once as JSON.
pub struct Preview {
    pub code: i32,
    pub json: Value,
    /// All that both runs printed or logged.
    pub output: String,
}

impl<'a> Onlooker<'a> {
    /// May get and list everything, and may not even watch.
    #[track_caller]
    pub fn new(cluster: &'a ControlPlane) -> Self {
        Self::of(cluster, &[("*", "*")])
    }

    /// May get and list only these API groups and resources.
    #[track_caller]
    pub fn of(cluster: &'a ControlPlane, readable: &[(&str, &str)]) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        let name = format!("onlooker-{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let user = format!("system:serviceaccount:default:{name}");
        let rule = |(group, resource): &(&str, &str)| json!({"apiGroups": [group], "resources": [resource], "verbs": ["get", "list"]});
        let rules: Vec<_> = readable.iter().chain(&[("", "limitranges")]).map(rule).collect();
        cluster.create(&json!({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules}));
        cluster.create(&json!({
            "apiVersion": RBAC,
            "kind": "ClusterRoleBinding",
            "metadata": {"name": name},
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "User", "name": user}],
        }));
        let credential = Credential::Token(must(cluster.issue_token("default", &name)));
        let (api, sandbox) = (cluster.api_as(credential.clone()), must(Sandbox::new()));
        eventually("the role is in force", || api.list("/api/v1/limitranges").is_ok());
        let kubeconfig = must(sandbox.write("kubeconfig", cluster.kubeconfig(credential).to_yaml()));
        Self { cluster, user, kubeconfig, sandbox }
    }

    /// Runs `plan` with the role's words and flags, and this user's kubeconfig. Checks that it asked for no write.
    #[track_caller]
    pub fn plan(&self, binary: impl AsRef<Path>, role: &[impl AsRef<str>]) -> Preview {
        let run = |format| {
            let mut command = must(self.sandbox.command(binary.as_ref()));
            command.env("DECKHAND_SERVICE_ACCOUNT_DIR", self.sandbox.dir()).args(["plan", "-o", format, "-v=4"]);
            command.args(role.iter().map(AsRef::as_ref)).arg("--kubeconfig").arg(&self.kubeconfig);
            must(output_of(command))
        };
        // A live controller may act between the two.
        let pair = || (run("text"), run("json"));
        let agreeing = std::iter::repeat_with(pair).take(3).find(|(text, json)| text.status == json.status);
        let (text, json) = agreeing.unwrap_or_else(pair);
        let output =
            [&text.stdout, &text.stderr, &json.stdout, &json.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let output = output.concat();
        assert_eq!(text.status.code(), json.status.code(), "{output}");
        let requests = self.cluster.requests_of(&self.user);
        assert!(requests.iter().all(|request| ["get", "list"].contains(&&*request.verb)), "{requests:#?}");
        let code = json.status.code().unwrap_or(-1);
        Preview { code, json: serde_json::from_slice(&json.stdout).unwrap_or_default(), output }
    }
}

impl Preview {
    fn changes(&self) -> impl Iterator<Item = (&Value, &Value)> {
        let groups = items(&self.json["groups"]).iter();
        groups.flat_map(|group| items(&group["changes"]).iter().map(move |change| (&group["cause"], change)))
    }

    /// Each change as `CAUSE: verb Kind name`, with ` !` if it interrupts traffic, and without its server.
    pub fn headlines(&self) -> Vec<String> {
        self.changes()
            .map(|(cause, change)| format!("{} {}: {}", text(&cause["kind"]), text(&cause["name"]), headline(change)))
            .collect()
    }

    /// The fields of the first change whose headline starts so, each as `name: old -> new`.
    #[track_caller]
    pub fn fields(&self, start: &str) -> Vec<String> {
        let Some((_, change)) = self.changes().find(|(_, change)| headline(change).starts_with(start)) else {
            panic!("the plan has no {start:?}:\n{}", self.output)
        };
        let side = |value: &Value| value.as_str().unwrap_or("none").to_owned();
        let line =
            |field: &Value| format!("{}: {} -> {}", text(&field["name"]), side(&field["old"]), side(&field["new"]));
        items(&change["fields"]).iter().map(line).collect()
    }

    #[track_caller]
    pub fn assert_code(&self, code: i32) -> &Self {
        assert_eq!(self.code, code, "{}", self.output);
        self
    }

    #[track_caller]
    pub fn assert_unread(&self, words: &str) {
        assert!(self.assert_code(1).json["unread"].to_string().contains(words), "{}", self.output);
    }

    /// Checks that `requests` wrote the objects of this plan, and no others, and deleted none that it would keep.
    #[track_caller]
    pub fn assert_made_by(&self, requests: &[AuditedRequest]) {
        let is_bookkeeping = |request: &AuditedRequest| {
            request.subresource == "status"
                || request.uri.contains("dryRun")
                || request.resource.ends_with("reviews")
                || ["events", "leases"].contains(&&*request.resource)
        };
        let made =
            requests.iter().filter(|request| request.is_write() && request.code < 300 && !is_bookkeeping(request));
        let planned = |action: &str| -> BTreeSet<_> {
            let changes = self.changes().filter(|(_, change)| text(&change["action"]).starts_with(action));
            changes.filter_map(|(_, change)| name_of(change).rsplit('/').next()).collect()
        };
        assert_eq!(made.clone().map(|request| &*request.name).collect::<BTreeSet<_>>(), planned(""), "{}", self.output);
        let deleted = made.filter(|request| request.verb == "delete").map(|request| &*request.name);
        assert!(deleted.collect::<BTreeSet<_>>().is_subset(&planned("delete")), "{requests:#?}\n{}", self.output);
    }
}

fn name_of(change: &Value) -> &str {
    text(&change["name"]).split(" on ").next().unwrap_or_default()
}

fn headline(change: &Value) -> String {
    let mark = if change["interruptsTraffic"] == true { " !" } else { "" };
    format!("{} {} {}{mark}", text(&change["action"]), text(&change["kind"]), name_of(change))
}
