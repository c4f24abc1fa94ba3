//! A cluster of one real node, inside `sandbox.sh`, with deckhand's image loaded.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Output},
    sync::LazyLock,
    time::Duration,
};

use lab::{
    ControlPlane, Exposure, Observation, Process, Sandbox,
    object::{is_true, name},
    poll,
};
use serde_json::{Value, json};

pub const NAME: &str = "lab-node";
/// With the tag that the chart and the kustomize bases ask for.
pub const IMAGE: &str = concat!("deckhand:v", env!("CARGO_PKG_VERSION"));
/// Stands in for workloads, and for the pause container.
pub const BUSYBOX: &str = "localhost/busybox:lab";
pub const SLEEP: &str = "trap exit TERM; sleep 2147483647 & wait";

const CONTROLLERS: &str = "clusterrole-aggregation deployment endpoint endpointslice garbagecollector job \
    namespace persistentvolume-binder replicaset root-ca-cert-publisher serviceaccount";
/// Pods take longer than API objects: the kubelet backs off between tries.
const PATIENCE: Duration = Duration::from_mins(4);

pub struct Node {
    pub cluster: ControlPlane,
    sandbox: Sandbox,
    daemons: Vec<Process>,
    _service: Exposure,
}

pub static NODE: LazyLock<Node> = LazyLock::new(Node::start);

impl Node {
    fn start() -> Self {
        assert!(env::var_os("NODE_DIR").is_some(), "a kubelet would change this machine: run `make node-test`");
        // Nothing runs the node lifecycle controller, which would take the plugin's taint off again.
        // With no kube-proxy, the API server has to find the pod behind a webhook's Service by itself.
        let flags = [
            "--disable-admission-plugins=TaintNodesByCondition",
            "--enable-aggregator-routing",
            "--kubelet-preferred-address-types=InternalIP",
        ];
        let cluster = ControlPlane::start_with("node", &CONTROLLERS.split(' ').collect::<Vec<_>>(), &flags).unwrap();
        let service = Exposure::start("10.96.0.1:443", cluster.port()).unwrap();
        let mut node = Self { cluster, sandbox: Sandbox::new().unwrap(), daemons: Vec::new(), _service: service };
        node.configure();

        let kubeconfig = format!("--kubeconfig={}", node.cluster.admin_kubeconfig_path().display());
        node.spawn("containerd", &["--config=containerd.toml"]);
        node.spawn("kube-scheduler", &[&kubeconfig, "--secure-port=0", "--leader-elect=false"]);
        let repository = env!("CARGO_MANIFEST_DIR");
        node.load(IMAGE, &["--build-arg=BASE=scratch", "--build-arg=FILES=prebuilt", repository]);
        node.load(BUSYBOX, &[&node.busybox_context().to_string_lossy()]);
        node.spawn("kubelet", &[&kubeconfig, "--config=kubelet.json", "--node-ip=10.88.0.1"]);
        let path = format!("/api/v1/nodes/{NAME}");
        node.until("the node is ready", || node.cluster.get(&path).is_some_and(|found| is_true(&found, "Ready")));
        node
    }

    fn configure(&self) {
        let ipam = json!({"type": "host-local", "subnet": "10.88.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]});
        let bridge = json!({"type": "bridge", "bridge": "lab0", "isGateway": true, "ipam": ipam});
        fs::create_dir_all("/etc/cni/net.d").unwrap();
        let network = json!({"cniVersion": "1.0.0", "name": "lab", "plugins": [bridge]});
        fs::write("/etc/cni/net.d/00-lab.conflist", network.to_string()).unwrap();
        let containerd = format!(
            r#"version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{BUSYBOX}"
            restrict_oom_score_adj = true # lowering it takes a capability that a sandboxed root may lack
            cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/net.d" }}"#
        );
        self.sandbox.write("containerd.toml", containerd).unwrap();

        fs::create_dir_all(MANIFESTS).unwrap();
        let kubelet = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "cgroupDriver": "cgroupfs",
            "protectKernelDefaults": true,
            "staticPodPath": MANIFESTS,
            "volumePluginDir": "/var/lib/kubelet/volume-plugins",
            "resolvConf": "",
            "makeIPTablesUtilChains": false,
            "failSwapOn": false,
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "100Mi"},
            // How soon a changed Secret reaches a pod.
            "syncFrequency": "3s",
            "volumeStatsAggPeriod": "2s",
            // The API server has no certificate for it, and nothing else is on this network.
            "authentication": {"anonymous": {"enabled": true}},
            "authorization": {"mode": "AlwaysAllow"},
        });
        self.sandbox.write("kubelet.json", kubelet.to_string()).unwrap();
    }

    fn busybox_context(&self) -> PathBuf {
        let context = self.sandbox.dir().join("busybox");
        fs::create_dir_all(context.join("bin")).unwrap();
        fs::copy("/bin/busybox", context.join("bin/sh")).unwrap();
        symlink("sh", context.join("bin/sleep")).unwrap();
        let recipe = format!("FROM scratch\nCOPY bin /bin\nCMD {}\n", json!(["/bin/sh", "-c", SLEEP]));
        fs::write(context.join("Dockerfile"), recipe).unwrap();
        context
    }

    fn load(&self, image: &str, build: &[&str]) {
        let archive = format!("{}.tar", image.replace(['/', ':'], "-"));
        self.run("buildah", &[&["build", "--quiet", "--pull-never", "--tag", image], build].concat());
        self.run("buildah", &["push", "--quiet", image, &format!("docker-archive:{archive}:{image}")]);
        self.until("containerd has the image", || {
            self.attempt("ctr", &["--namespace=k8s.io", "images", "import", &archive]).status.success()
        });
    }

    fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let path = env::var_os("PATH").unwrap_or_default();
        let found = env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file());
        let found = found.unwrap_or_else(|| panic!("{program} is not on PATH: see .ci/install-node-tools"));
        let mut command = self.sandbox.command(&found).unwrap();
        command.args(arguments).env("KUBECONFIG", self.cluster.admin_kubeconfig_path());
        command
    }

    fn spawn(&mut self, program: &str, arguments: &[&str]) {
        let daemon = self.sandbox.spawn(program, &mut self.command(program, arguments)).unwrap();
        self.daemons.push(daemon);
    }

    pub fn attempt(&self, program: &str, arguments: &[&str]) -> Output {
        self.command(program, arguments).output().unwrap()
    }

    #[track_caller]
    pub fn run(&self, program: &str, arguments: &[&str]) -> Output {
        let output = self.attempt(program, arguments);
        assert!(output.status.success(), "{program} {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        output
    }

    /// Installs or upgrades a release of the chart, in a namespace of the same name.
    #[track_caller]
    pub fn helm(&self, release: &str, values: &[&str]) {
        let (chart, values) = (in_repository("charts/deckhand"), format!("--set={}", values.join(",")));
        self.run("helm", &["upgrade", "--install", "--create-namespace", "-n", release, release, &chart, &values]);
    }

    /// A namespace that admits only pods of the restricted Pod Security Standard.
    pub fn restrict(&self, namespace: &str) {
        let metadata = json!({"name": namespace, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
        self.cluster.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}));
    }

    pub fn pods(&self, namespace: &str) -> Vec<Value> {
        self.cluster.list(&format!("/api/v1/namespaces/{namespace}/pods"))
    }

    /// Like [`lab::eventually`], and shows the pods and their logs if it fails.
    #[track_caller]
    pub fn until<O: Observation>(&self, what: &str, check: impl FnMut() -> O) -> O::Found {
        if let Some(found) = poll(PATIENCE, check) {
            return found;
        }
        for pod in self.cluster.list("/api/v1/pods") {
            eprintln!("{}: {}", name(&pod), pod["status"]);
        }
        let tails = self.attempt("sh", &["-c", "tail -n 30 /var/log/pods/*/*/*.log ./*.log"]);
        panic!("still not true after {PATIENCE:?}: {what}\n{}", String::from_utf8_lossy(&tails.stdout))
    }
}

pub const MANIFESTS: &str = "/etc/kubernetes/manifests";

pub fn in_repository(path: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path).display().to_string()
}
