//! `deckhand plan agent`, and the plans of its halves.

use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow};
use tempfile::TempDir;

use super::{Flags, HOME, RegistrationFlags, Settings, WorkFlags, gates, registration, work};
use crate::{
    ocm::{preview::rehearsals, process},
    plan::Report,
    runtime::client::confined_folder,
};

pub async fn plan(Flags { common, registration, work, process }: Flags, report: &Report) -> Result<()> {
    let mut settings = common.read(&[gates::REGISTRATION.as_slice(), &gates::WORK].concat())?;
    let (registration, mut work) = (registration.read(&settings)?, work.read(&settings)?);
    let _folder = move_hub_folder(&mut settings, Some(&mut work.source))?;
    let process = process::look_on(process, HOME).await?;
    let spoke = settings.connect_to_spoke(&process).await?;
    let rehearsals = rehearsals(report, &spoke);
    let registering = registration::plan(&process, &settings, &registration, &spoke, &rehearsals);
    if let Some(joined) = Box::pin(registering).await? {
        return Box::pin(work::plan(&process, &settings, work, &spoke, Some(joined), &rehearsals)).await;
    }
    report.unread("ManifestWorks", anyhow!("the agent has no valid hub credential to read them with"));
    Ok(())
}

pub async fn plan_registration(flags: RegistrationFlags, report: &Report) -> Result<()> {
    let RegistrationFlags { common, registration, process } = flags;
    let mut settings = common.read(&gates::REGISTRATION)?;
    let registration = registration.read(&settings)?;
    let _folder = move_hub_folder(&mut settings, None)?;
    let process = process::look_on(process, HOME).await?;
    let spoke = settings.connect_to_spoke(&process).await?;
    let rehearsals = rehearsals(report, &spoke);
    Box::pin(registration::plan(&process, &settings, &registration, &spoke, &rehearsals)).await.map(drop)
}

pub async fn plan_work(WorkFlags { common, work, process }: WorkFlags, report: &Report) -> Result<()> {
    let settings = common.read(&gates::WORK)?;
    let work = work.read(&settings)?;
    let process = process::look_on(process, HOME).await?;
    let spoke = settings.connect_to_spoke(&process).await?;
    Box::pin(work::plan(&process, &settings, work, &spoke, None, &rehearsals(report, &spoke))).await
}

/// Registration copies the hub Secret to files. A plan's copy goes to a private folder that ends with it: the one that
/// the flags name may be the live agent's, and a new pod starts with an empty one.
fn move_hub_folder(settings: &mut Settings, work_source: Option<&mut PathBuf>) -> Result<TempDir> {
    let private = confined_folder().context("make a folder for the hub credential")?;
    let usual = std::mem::replace(&mut settings.hub_folder, private.path().join("hub-kubeconfig"));
    for path in work_source.into_iter().chain([&mut settings.hub_kubeconfig]) {
        if let Ok(inside) = path.strip_prefix(&usual) {
            *path = settings.hub_folder.join(inside);
        }
    }
    Ok(private)
}
