//! Installs the programs from their projects' own releases.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::{Tool, run};
use crate::digest::sha256_hex;

const KUBERNETES: &str = "v1.34.3";
const ETCD: &str = "v3.6.5";

pub struct Releases<'a> {
    kubernetes: &'a str,
    etcd: &'a str,
    curl_flags: &'a [&'a str],
}

pub const OFFICIAL: Releases = Releases {
    kubernetes: "https://dl.k8s.io/release",
    etcd: "https://github.com/etcd-io/etcd/releases/download",
    curl_flags: &["--proto", "=https", "--retry", "3", "--connect-timeout", "30"],
};

impl Releases<'_> {
    pub fn install(&self, folder: &Path) -> Result<()> {
        let arch = go_arch()?;
        for name in [Tool::ApiServer, Tool::ControllerManager, Tool::Scheduler, Tool::Kubectl].map(Tool::name) {
            let url = format!("{}/{KUBERNETES}/bin/linux/{arch}/{name}", self.kubernetes);
            let sum = run(&mut self.curl(&format!("{url}.sha256")))?;
            self.download(&url, sum.trim(), &folder.join(name))?;
            fs::set_permissions(folder.join(name), Permissions::from_mode(0o755))?;
        }
        self.install_etcd(arch, folder)
    }

    fn install_etcd(&self, arch: &str, folder: &Path) -> Result<()> {
        let stem = format!("etcd-{ETCD}-linux-{arch}");
        let name = format!("{stem}.tar.gz");
        let sums = run(&mut self.curl(&format!("{}/{ETCD}/SHA256SUMS", self.etcd)))?;
        let sum = sums.lines().find(|line| line.ends_with(&name)).and_then(|line| line.split_whitespace().next());
        let sum = sum.with_context(|| format!("etcd publishes no checksum for {name}"))?;
        let archive = folder.join(&name);
        self.download(&format!("{}/{ETCD}/{name}", self.etcd), sum, &archive)?;
        run(Command::new("tar").current_dir(folder).args([
            "-xzf",
            &name,
            "--strip-components=1",
            &format!("{stem}/etcd"),
        ]))?;
        Ok(fs::remove_file(archive)?)
    }

    fn download(&self, url: &str, published_sum: &str, path: &Path) -> Result<()> {
        run(self.curl(url).arg("--output").arg(path))?;
        let sum = sha256_hex(&fs::read(path)?);
        ensure!(sum == published_sum, "{url} has the SHA-256 sum {sum}, not the published {published_sum}");
        Ok(())
    }

    fn curl(&self, url: &str) -> Command {
        let mut command = Command::new("curl");
        command.args(["--fail", "--silent", "--show-error", "--location"]).args(self.curl_flags).arg(url);
        command
    }
}

fn go_arch() -> Result<&'static str> {
    match (std::env::consts::OS, std::env::consts::ARCH) {
        ("linux", "x86_64") => Ok("amd64"),
        ("linux", "aarch64") => Ok("arm64"),
        (os, arch) => bail!("the lab knows no Kubernetes server release for {os} on {arch}"),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    type Site = HashMap<String, Vec<u8>>;

    /// Both projects' download sites, with scripts that print their own names for programs.
    fn site() -> Site {
        let arch = go_arch().unwrap();
        let script = |name: &str| format!("#!/bin/sh\necho {name}\n").into_bytes();
        let mut site = Site::new();
        for name in ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"] {
            let path = format!("/{KUBERNETES}/bin/linux/{arch}/{name}");
            site.insert(format!("{path}.sha256"), sha256_hex(&script(name)).into());
            site.insert(path, script(name));
        }

        let (dir, stem) = (tempfile::tempdir().unwrap(), format!("etcd-{ETCD}-linux-{arch}"));
        let etcd = dir.path().join(&stem).join("etcd");
        fs::create_dir(dir.path().join(&stem)).unwrap();
        fs::write(&etcd, script("etcd")).unwrap();
        fs::set_permissions(&etcd, Permissions::from_mode(0o755)).unwrap();
        let archive = Command::new("tar").current_dir(dir.path()).args(["-czf", "-", &stem]).output().unwrap().stdout;
        let sums = format!("0000  etcd-{ETCD}-darwin-arm64.zip\n{}  {stem}.tar.gz\n", sha256_hex(&archive));
        site.insert(format!("/{ETCD}/SHA256SUMS"), sums.into());
        site.insert(format!("/{ETCD}/{stem}.tar.gz"), archive);
        site
    }

    fn install_from(site: Site, folder: &Path) -> Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let (status, body) = site.get(head[0].split(' ').nth(1).unwrap()).map_or((404, &[][..]), |b| (200, b));
                write!(stream, "HTTP/1.0 {status} -\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
                stream.write_all(body).unwrap();
            }
        });
        Releases { kubernetes: &url, etcd: &url, curl_flags: &["--noproxy", "*"] }.install(folder)
    }

    #[test]
    fn every_program_arrives_ready_to_run() {
        let folder = tempfile::tempdir().unwrap();
        install_from(site(), folder.path()).unwrap();
        for name in Tool::ALL.map(Tool::name) {
            assert_eq!(run(&mut Command::new(folder.path().join(name))).unwrap().trim(), name);
        }
    }

    #[test]
    fn a_download_that_differs_from_its_sum_is_refused() {
        for damaged in ["/kubectl", ".tar.gz"] {
            let mut site = site();
            site.iter_mut().find(|(path, _)| path.ends_with(damaged)).unwrap().1.push(0);
            let error = install_from(site, tempfile::tempdir().unwrap().path()).unwrap_err();
            assert!(error.to_string().contains(&format!("{damaged} has the SHA-256 sum")), "{error}");
        }
    }

    #[test]
    fn a_missing_download_names_its_address() {
        let error = install_from(Site::new(), tempfile::tempdir().unwrap().path()).unwrap_err().to_string();
        assert!(error.contains("kube-apiserver.sha256") && error.contains("404"), "{error}");
    }
}
