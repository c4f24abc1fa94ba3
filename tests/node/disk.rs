//! A pod fills a real XFS volume, which grows and then gets a neighbour. The test plays the CSI driver.

use std::{
    env,
    fs::{self, File},
    path::PathBuf,
};

use lab::{
    disk::{DRIVER, bytes, claims_of},
    object::{is_true, items, name, text},
};
use serde_json::{Value, json};

use crate::node::{BUSYBOX, NAME, NODE, SLEEP};

const POD: &str = "/api/v1/namespaces/shop/pods/db";
const CLAIMS: &str = "/api/v1/namespaces/shop/persistentvolumeclaims";

#[test]
fn a_full_volume_grows_then_a_second_one_appears_and_no_data_is_lost() {
    install();
    let pod = start_pod();
    let first = claims_of(&pod).remove(0);
    provision(&first);
    NODE.until("the pod runs", || is_true(&NODE.cluster.get(POD).unwrap(), "Ready"));
    let sum = shell("app", "head -c 1000000 /dev/urandom | tee /data/disk-0/precious | sha256sum").unwrap();

    let small = size_in_pod("/data/disk-0");
    shell("app", "dd if=/dev/zero of=/data/disk-0/fill-1 bs=1M count=150").unwrap();
    NODE.until("the claim asks for more", || claim(&first)["spec"]["resources"]["requests"]["storage"] == "640Mi");
    resize(&first);
    assert!(size_in_pod("/data/disk-0") > small + (300 << 10));

    shell("app", "dd if=/dev/zero of=/data/disk-0/fill-2 bs=1M count=200").unwrap();
    let second = NODE
        .until("there is a second claim", || NODE.cluster.list(CLAIMS).into_iter().find(|claim| name(claim) != first));
    provision(name(&second));
    let is_mounted = |container| shell(container, "grep ' /data/disk-1 xfs ' /proc/mounts").is_some();
    NODE.until("both containers have the second disk", || is_mounted("app") && is_mounted("locked"));
    shell("app", "echo hello >/data/disk-1/note").unwrap();
    assert_eq!(shell("locked", "cat /data/disk-1/note").unwrap(), "hello\n");
    assert_eq!(fs::read_to_string(folder(name(&second)).join("note")).unwrap(), "hello\n");
    assert!(shell("locked", "touch /still-read-only").is_none());
    assert_eq!(restarts(), 0);

    // kubelet reports on the second disk through its holder.
    shell("app", "dd if=/dev/zero of=/data/disk-1/fill bs=1M count=150").unwrap();
    NODE.until("the second claim asks for more", || {
        claim(name(&second))["spec"]["resources"]["requests"]["storage"] == "640Mi"
    });
    resize(name(&second));
    assert!(size_in_pod("/data/disk-1") > small + (300 << 10));

    shell("app", "kill 1");
    NODE.until("the restarted container has the disk again", || restarts() == 1 && is_mounted("app"));
    assert_eq!(shell("app", "cat /data/disk-1/note").unwrap(), "hello\n");
    assert_eq!(shell("locked", "grep -c /data/disk-1 /proc/mounts").unwrap(), "1\n");
    assert_eq!(shell("app", "sha256sum </data/disk-0/precious").unwrap(), sum);

    NODE.cluster.delete(POD);
    NODE.until("the holder has gone with the pod", || NODE.pods("shop").is_empty());
    assert_eq!(NODE.cluster.list(CLAIMS).len(), 2);
}

fn install() {
    // The other tests' pods must not wait for this webhook.
    let values = [
        "role=disk-config",
        &format!("diskConfig.drivers={{{DRIVER}}}"),
        "diskConfig.namespaceSelector.matchLabels.disks=wanted",
        "args={--scaling-period=2s}",
    ];
    NODE.helm("disks", &values);
    let metadata =
        json!({"name": "shop", "labels": {"disks": "wanted", "pod-security.kubernetes.io/enforce": "baseline"}});
    NODE.cluster.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}));
    NODE.cluster.apply(&json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "loop"},
        "provisioner": DRIVER,
        "allowVolumeExpansion": true,
    }));
    // XFS needs 300 MiB.
    let config = json!({"apiVersion": "discoblocks.ondat.io/v1", "kind": "DiskConfig", "metadata": {"namespace": "shop", "name": "data"}, "spec": {
        "storageClassName": "loop",
        "podSelector": {},
        "capacity": "320Mi",
        "mountPointPattern": "/data/disk-%d",
        "policy": {
            "upscaleTriggerPercentage": 50,
            "extendCapacity": "320Mi",
            "maximumCapacityOfDisk": "640Mi",
            "maximumNumberOfDisks": 2,
            "coolDown": "10s",
        },
    }});
    NODE.until("the webhook takes the DiskConfig", || NODE.cluster.api().apply(&config).ok());
}

fn start_pod() -> Value {
    let container = |name: &str, locked: bool| {
        let security = json!({"readOnlyRootFilesystem": locked});
        json!({"name": name, "image": BUSYBOX, "command": ["/bin/sh", "-c", SLEEP], "securityContext": security})
    };
    let pod = json!({"metadata": {"name": "db"}, "spec": {"containers": [container("app", false), container("locked", true)]}});
    let create = |query: &str| NODE.cluster.api().post(&format!("/api/v1/namespaces/shop/pods{query}"), &pod);
    NODE.until("the webhook knows the DiskConfig", || {
        create("?dryRun=All").is_ok_and(|pod| !claims_of(&pod).is_empty())
    });
    create("").unwrap()
}

fn claim(name: &str) -> Value {
    NODE.until("the claim exists", || NODE.cluster.get(&format!("{CLAIMS}/{name}")))
}

fn folder(claim: &str) -> PathBuf {
    PathBuf::from(env::var_os("NODE_DIR").unwrap()).join(claim)
}

/// Gives the claim's image the size that the claim asks for, and returns that.
fn size_image(claim_name: &str) -> Value {
    let size = claim(claim_name)["spec"]["resources"]["requests"].take();
    let image = File::options().create(true).append(true).open(folder(claim_name).with_extension("img")).unwrap();
    image.set_len(bytes(&size["storage"])).unwrap();
    size
}

fn provision(claim_name: &str) {
    let (size, path) = (size_image(claim_name), folder(claim_name).display().to_string());
    NODE.run("mkfs.xfs", &["-q", &format!("{path}.img")]);
    NODE.run("mount", &["--mkdir", "-o", "loop", &format!("{path}.img"), &path]);
    let here = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [NAME]}]});
    NODE.cluster.create(
        &json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": claim_name}, "spec": {
            "storageClassName": "loop",
            "accessModes": ["ReadWriteOnce"],
            "capacity": size,
            "claimRef": {"namespace": "shop", "name": claim_name, "uid": claim(claim_name)["metadata"]["uid"]},
            "local": {"path": path},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
        }}),
    );
}

fn resize(claim_name: &str) {
    let (size, path) = (size_image(claim_name), folder(claim_name).display().to_string());
    let device = String::from_utf8(NODE.run("findmnt", &["-no", "SOURCE", &path]).stdout).unwrap();
    NODE.run("losetup", &["--set-capacity", device.trim()]);
    NODE.run("xfs_growfs", &[&path]);
    NODE.cluster.patch(&format!("{CLAIMS}/{claim_name}/status"), &json!({"status": {"capacity": size}}));
}

/// What a script prints in one of the pod's containers, if it succeeds.
fn shell(container: &str, script: &str) -> Option<String> {
    let output = NODE.attempt("kubectl", &["exec", "-n", "shop", "db", "-c", container, "--", "/bin/sh", "-c", script]);
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

/// In KiB.
fn size_in_pod(path: &str) -> u64 {
    let report = shell("app", &format!("df -Pk {path}")).unwrap();
    report.lines().last().unwrap().split_whitespace().nth(1).unwrap().parse().unwrap()
}

fn restarts() -> u64 {
    let pod = NODE.cluster.get(POD).unwrap();
    assert_eq!(text(&pod["status"]["phase"]), "Running");
    items(&pod["status"]["containerStatuses"]).iter().filter_map(|status| status["restartCount"].as_u64()).sum()
}
