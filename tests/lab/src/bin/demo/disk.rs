//! The story of `deckhand disk-config`: a pod gets a disk, which fills, grows, fills again and gets a neighbour.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use lab::disk::{Cluster, Installation, Rights, Tenant, claims_of, request_of};
use lab::object::{items, name, text};
use lab::{Tool, yaml};
use serde_json::{Value, json};

use crate::narrator::{self, detail, duration, shell_word, step};
use crate::{cloud, interrupt};

const SAMPLE: &str = include_str!("../../../../../config/samples/diskconfig.yaml");
const FULL: u64 = 90;

pub fn run(binary: &Path, keep: bool) -> Result<ExitCode> {
    // The first run installs the programs, which should not count as the cluster's time.
    Tool::Scheduler.path()?;
    step("Starting a cluster and `deckhand disk-config`");
    let (start, cluster) = (Instant::now(), Arc::new(Cluster::start()?));
    detail(format!("A real control plane and scheduler on 127.0.0.1, ready in {}.", duration(start.elapsed())));
    detail("Stand-ins play the kubelet and the CSI driver. `make node-test` does all this with real disks.");
    let mut deckhand = Installation::new(&cluster, binary, Rights::All)?;
    deckhand.flag("--scaling-period=1s");

    let outcome = tell(&mut deckhand, &Tenant::new(&cluster, "shop")).inspect_err(narrator::error);
    if keep {
        let kubectl = shell_word(&std::path::absolute(Tool::Kubectl.path()?)?);
        step("Leaving it running. In another terminal, try:");
        detail(format!("export KUBECONFIG={}", shell_word(&cluster.admin_kubeconfig_path())));
        detail("");
        detail(format!("{kubectl} -n shop run mine --image=db --labels=app=db"));
        detail(format!("{kubectl} -n shop get diskconfigs,pods,pvc,events"));
        detail(format!("tail -f {}", shell_word(&deckhand.log_path())));
        interrupt::wait("\nPress Ctrl-C to stop.")?;
    }
    Ok(cloud::finish((deckhand, cluster), &outcome))
}

fn tell(deckhand: &mut Installation, shop: &Tenant) -> Result<()> {
    deckhand.serve()?;
    detail("It has issued its own certificate, and the API server calls its webhooks.");

    step("Declaring disks with config/samples/diskconfig.yaml");
    let mut spec = yaml::documents(SAMPLE)?.pop().context("the sample is empty")?["spec"].take();
    spec["storageClassName"] = json!(shop.name);
    shop.add_config("data", &spec);
    detail("Pods labelled app=db get 1Gi. At 80% a disk grows by 1Gi up to 2Gi, and then a second one is added.");
    let refusal = shop.try_config("hasty", &json!({"policy": {"coolDown": "1s"}})).err().context("a bad one passed")?;
    detail(format!("A bad one is refused: {}", refusal.root_cause()));

    step("Creating a pod that declares no volume");
    let pod = shop.run("db", &json!({}));
    let first = claims_of(&pod).pop().context("the pod got no disk")?;
    detail(format!(
        "It runs, with a new claim at {}.",
        text(&pod["spec"]["containers"][0]["volumeMounts"][0]["mountPath"])
    ));
    show(shop);

    step(format!("Filling the disk to {FULL}%, and waiting out the cool-down of 10 s"));
    shop.fill(&first, FULL);
    let has_grown = || (shop.claim(&first)["status"]["capacity"]["storage"] == "2Gi").then_some(());
    deckhand.process().wait_until("the disk has grown", has_grown)?;
    show(shop);

    step("Filling it again, now that it is at its limit");
    shop.fill(&first, FULL);
    let is_mounted = |pod: &Value| pod["metadata"]["annotations"]["discoblocks/containers"].is_string();
    let holder =
        deckhand.process().wait_until("a second disk is mounted", || shop.list("pods").into_iter().find(is_mounted))?;
    let path = text(&holder["metadata"]["annotations"]["discoblocks/mount-point"]);
    detail(format!(
        "A holder pod keeps a second disk attached, and a Job has put it at {path}. The pod did not restart."
    ));
    show(shop);

    step("Deleting the DiskConfig");
    shop.remove("diskconfigs/data");
    let is_free = |claim: &Value| !items(&claim["metadata"]["finalizers"]).contains(&json!("discoblocks.io/data"));
    deckhand.process().wait_until("the claims are let go", || shop.claims().iter().all(is_free).then_some(()))?;
    ensure!(shop.claims().len() == 2, "a claim was deleted");
    detail("Both disks are still there.");
    show(shop);
    Ok(())
}

fn show(shop: &Tenant) {
    let index = |claim: &Value| claim["metadata"]["labels"]["discoblocks-index"].as_str().unwrap_or("0").to_owned();
    let mut claims = shop.claims();
    claims.sort_by_key(index);
    for claim in &claims {
        detail(format!(
            "  disk {}  {}  {}  {}",
            index(claim),
            request_of(claim),
            text(&claim["status"]["phase"]),
            name(claim)
        ));
    }
}
