//! Whether `config control-plane` would work on this node.

use std::{fs, os::unix::fs::MetadataExt as _, path::Path};

use anyhow::{Context as _, Result};
use rustix::{
    fs::{Access, AtFlags, CWD, accessat},
    process::geteuid,
};

use super::{
    Command, Config, ControlPlane, Flags, check_run_mode,
    control_plane::{BACKUP, MANIFEST},
    file::Snapshot,
    hazards, plan,
    pod::Pod,
    refuse,
};
use crate::doctor::{Doctor, Finding, OrFix as _, Outcome, listed};

pub async fn examine(flags: Flags, doctor: &Doctor) {
    let Some(flags) = doctor.settings(settings(flags)) else { return };
    let folder = &flags.pod_manifests_path;
    let path = folder.join(MANIFEST);
    let reading = async {
        let fix = "point --pod-manifests-path at the kubelet's static pod folder, on a control plane node, as root";
        let manifest = Snapshot::read(&path).with_context(|| path.display().to_string()).or_fix(fix)?;
        Ok((manifest, Finding::ok(format!("{} can be read", path.display()))))
    };
    let manifest = doctor.obtain("manifest", reading).await;
    if flags.restore {
        doctor.check("backup", async { backup(&folder.join(BACKUP), manifest.get()?, flags.force) }).await;
    } else {
        let pod = doctor.obtain("manifest-edit", async { edit(manifest.get()?) }).await;
        doctor.check("manifest-hazards", async { Ok(hazards(folder, manifest.get()?, pod.get()?)) }).await;
    }
    if !flags.dry_run {
        doctor.note("folder", writable(folder, &path));
    }
}

fn settings(flags: Flags) -> Result<ControlPlane> {
    match flags.command {
        Command::Config(Config::ControlPlane(flags)) => check_run_mode(&flags.run_mode).map(|()| flags),
        Command::Convert(_) => refuse("convert"),
        Command::Revert(_) => refuse("revert"),
        Command::StaticPodUpgrade(_) => refuse("static-pod-upgrade"),
    }
}

fn edit(manifest: &Snapshot) -> Outcome<(Pod, Finding)> {
    let fix = "correct the manifest";
    let text = manifest.text().or_fix(fix)?;
    let (pod, converted) = (Pod::parse(text).or_fix(fix)?, plan::convert(text).or_fix(fix)?);
    Ok((
        pod,
        Finding::ok(if converted == text { "it is converted already" } else { "it parses, and can be converted" }),
    ))
}

fn hazards(folder: &Path, manifest: &Snapshot, pod: &Pod) -> Finding {
    let twins = hazards::twins(folder, manifest, pod).into_iter().map(|twin| {
        Finding::warning(format!("{} defines the same pod", twin.display()), "move the other file out of the folder")
    });
    let hosts = listed(hazards::etcd_hosts_needing_dns(pod), ", ");
    let hosts = (!hosts.is_empty()).then(|| {
        let detail = format!("the API server would ask cluster DNS, which needs the API server, for {hosts}");
        Finding::warning(detail, "add etcd's hosts to spec.hostAliases")
    });
    Finding::gravest(twins.chain(hosts))
        .unwrap_or_else(|| Finding::ok("no other file defines the pod, and etcd is found without DNS"))
}

fn backup(path: &Path, manifest: &Snapshot, force: bool) -> Outcome {
    let read = || {
        anyhow::ensure!(!path.is_symlink(), "it is a symlink, which no conversion writes");
        let text = Snapshot::read(path)?.text()?.to_owned();
        Pod::parse(&text).map(|_| text)
    };
    let original = read().with_context(|| path.display().to_string()).or_fix("undo the conversion by hand")?;
    let is_current = |text: &str| text.as_bytes() == manifest.bytes();
    if force || is_current(&original) || plan::convert(&original).is_ok_and(|converted| is_current(&converted)) {
        return Ok(Finding::ok(format!("{} can be restored", path.display())));
    }
    Err(Finding::failed("the manifest has changed since the conversion", "edit it by hand, or add --force"))
}

/// The backup goes in the folder, and the new manifest beside the file that the old one may link to.
fn writable(folder: &Path, manifest: &Path) -> Outcome {
    let fix = "run as root, with the folder mounted read-write";
    let target = manifest.canonicalize().ok();
    for folder in [folder].into_iter().chain(target.as_deref().and_then(Path::parent)) {
        let access = accessat(CWD, folder.join("."), Access::WRITE_OK | Access::EXEC_OK, AtFlags::EACCESS);
        access.with_context(|| format!("cannot write in {}", folder.display())).or_fix(fix)?;
    }
    if !geteuid().is_root() && fs::metadata(manifest).is_ok_and(|file| file.uid() != geteuid().as_raw()) {
        return Err(Finding::failed("the manifest is another user's, and a new one could not keep that owner", fix));
    }
    Ok(Finding::ok(format!("{} is writable", folder.display())))
}
