//! A copy of the Secrets and ConfigMaps that a container has mounted, each in its place below one folder.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::Value;

use super::{
    environment::Variables,
    pod::{Pod, Store, is_optional, text},
};
use crate::runtime::{client, object::items, pod::beneath};

pub struct Mounts<'a> {
    root: &'a Path,
    working_dir: PathBuf,
    /// An inner one comes after the one that it hides a part of.
    all: Vec<Mount>,
}

struct Mount {
    volume: String,
    /// Below the root.
    place: PathBuf,
    /// Why there is no copy. That matters only if a file in it is needed.
    problem: Option<String>,
}

impl<'a> Mounts<'a> {
    pub async fn copy(pod: &Pod, container: &Value, variables: &Variables, root: &'a Path) -> Result<Self> {
        fs::create_dir(root)?;
        let place = |mount: &Value| beneath(root, Path::new(text(&mount["mountPath"])));
        let mut listed: Vec<_> = items(&container["volumeMounts"]).collect();
        listed.sort_by_key(|mount| place(mount));
        let mut mounts = Vec::new();
        for mount in listed {
            let volume = items(&pod.object["spec"]["volumes"]).find(|volume| volume["name"] == mount["name"]);
            let part =
                mount["subPathExpr"].as_str().map_or(text(&mount["subPath"]).into(), |part| variables.expand(part));
            let place = place(mount);
            let copied = files(pod, volume.unwrap_or(&Value::Null)).await.and_then(|files| {
                variables.check(&part)?;
                write(&place, Path::new(&part), files)
            });
            let problem = match copied {
                // A role takes a file that is missing for one that the pod lacks too.
                Err(error) if error.is::<client::Error>() => return Err(error),
                copied => copied.err().map(|error| format!("{error:#}")),
            };
            mounts.push(Mount { volume: text(&mount["name"]).into(), place, problem });
        }
        Ok(Self { root, working_dir: text(&container["workingDir"]).into(), all: mounts })
    }

    /// Where the copy of the pod's `path` is, or would be if the pod had not made that file itself.
    pub fn place(&self, path: &str) -> Result<PathBuf> {
        let place = beneath(self.root, &self.working_dir.join(path));
        match self.all.iter().rfind(|mount| place.starts_with(&mount.place)) {
            Some(Mount { volume, problem: Some(problem), .. }) => bail!("{path} is in the volume {volume}: {problem}"),
            _ => Ok(place),
        }
    }

    pub fn find(&self, path: &str) -> Result<PathBuf> {
        let place = self.place(path)?;
        ensure!(place.exists(), "no Secret or ConfigMap that the workload mounts holds {path}");
        Ok(place)
    }
}

/// By their paths in the volume.
async fn files(pod: &Pod, volume: &Value) -> Result<Vec<(String, Vec<u8>)>> {
    let kind = volume.as_object().into_iter().flatten().map(|(key, _)| key.as_str()).find(|key| *key != "name");
    let sources = match kind.unwrap_or("emptyDir") {
        "emptyDir" => &[],
        "secret" | "configMap" => std::slice::from_ref(volume),
        "projected" => items(&volume["projected"]["sources"]).as_slice(),
        other => bail!("a {other} volume cannot be read through the API server"),
    };
    let mut files = Vec::new();
    for source in sources {
        for (store, field) in [(Store::Secret, "secret"), (Store::ConfigMap, "configMap")] {
            let Some(reference) = source.get(field) else { continue };
            let (data, chosen) = (pod.data(store, reference).await?, items(&reference["items"]).as_slice());
            if chosen.is_empty() {
                files.extend(data.iter().map(|(key, content)| (key.clone(), content.clone())));
            }
            for item in chosen {
                let key = text(&item["key"]);
                ensure!(data.contains_key(key) || is_optional(reference), "its {store:?} has no key {key}");
                files.extend(data.get(key).map(|content| (text(&item["path"]).to_owned(), content.clone())));
            }
        }
    }
    Ok(files)
}

/// `part` is the file or folder of the volume that is mounted at `place`.
fn write(place: &Path, part: &Path, files: Vec<(String, Vec<u8>)>) -> Result<()> {
    // A mount hides what was there.
    let _ = fs::remove_dir_all(place).or_else(|_| fs::remove_file(place));
    let inside = |path: &Path| beneath(Path::new(""), path);
    let part = inside(part);
    if part.as_os_str().is_empty() {
        fs::create_dir_all(place)?;
    }
    for (path, content) in files {
        let path = inside(Path::new(&path));
        let Ok(rest) = path.strip_prefix(&part) else { continue };
        let file: PathBuf = place.components().chain(rest.components()).collect();
        fs::create_dir_all(file.parent().unwrap_or(place))
            .and_then(|()| fs::write(&file, content))
            .with_context(|| format!("copy {}", path.display()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_leads_out_of_the_folder() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("root");
        let place = beneath(&root, Path::new("/../../etc/./app"));
        write(&place, Path::new(""), vec![("../../../a".into(), "1".into()), ("/b/c".into(), "2".into())]).unwrap();
        write(&root.join("one"), Path::new("./b/c"), vec![("a".into(), "1".into()), ("b/c".into(), "2".into())])
            .unwrap();
        let read = |path| fs::read_to_string(root.join(path)).unwrap();
        assert_eq!(["etc/app/a", "etc/app/b/c", "one"].map(read), ["1", "2", "2"]);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
