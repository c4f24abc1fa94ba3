//! Finds what can defeat a correct edit, so that the operator hears of it.

use std::{
    collections::BTreeSet,
    fs,
    net::IpAddr,
    path::{Path, PathBuf},
};

use http::Uri;

use super::{
    file::Snapshot,
    pod::{Pod, with_dashes},
    yaml::Node,
};

/// Other files from which the kubelet would load the same pod, such as `kube-apiserver.yaml.bak`.
///
/// What cannot be read or parsed here is not a pod to the kubelet either.
pub fn twins(folder: &Path, manifest: &Snapshot, pod: &Pod) -> BTreeSet<PathBuf> {
    let is_twin = |path: &Path| {
        let Ok(file) = Snapshot::read(path) else { return false };
        file.text().and_then(Pod::parse).is_ok_and(|other| other.identity() == pod.identity())
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    visible.map(|entry| entry.path()).filter(|path| !manifest.is_at(path) && is_twin(path)).collect()
}

/// The etcd hosts that are neither an address nor in `hostAliases`.
pub fn etcd_hosts_needing_dns(pod: &Pod) -> BTreeSet<String> {
    let aliases = pod.spec().map_or(&[][..], |spec| spec.items_at("hostAliases"));
    let names = aliases.iter().flat_map(|alias| alias.items_at("hostnames")).filter_map(Node::as_str);
    let known: BTreeSet<_> = names.chain(["localhost"]).map(canonical).collect();

    // By words, to find the flag inside a shell script too.
    let arguments = pod.command_lines().into_iter().flatten().flatten();
    let mut words = arguments.flat_map(|argument| argument.text().split_whitespace());
    let mut hosts = BTreeSet::new();
    while let Some(word) = words.next() {
        let (name, value) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        if matches!(&*with_dashes(name), "--etcd-servers" | "--etcd-servers-overrides") {
            let servers = value.or_else(|| words.next()).unwrap_or_default();
            hosts.extend(servers.split([',', ';']).filter_map(host_name).filter(|host| !known.contains(host)));
        }
    }
    hosts
}

fn host_name(server: &str) -> Option<String> {
    // An override reads `group/resource#url`.
    let url: Uri = server.rsplit('#').next()?.trim_matches(['"', '\'']).parse().ok()?;
    let host = url.host()?.trim_matches(['[', ']']);
    let is_socket = matches!(url.scheme_str(), Some("unix" | "unixs"));
    (!is_socket && host.parse::<IpAddr>().is_err()).then(|| canonical(host))
}

fn canonical(host: &str) -> String {
    host.trim_end_matches('.').to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_etcd_hosts_that_need_dns_are_reported() {
        for (arguments, expected) in [
            ("'--etcd-servers=https://127.0.0.1:2379,https://[::1]:2379,http://localhost:2379'", &[][..]),
            ("'--etcd-servers=https://a.test:2379,https://192.0.2.1,b.test:2379'", &["a.test", "b.test"]),
            ("--etcd_servers, 'https://a.test'", &["a.test"]),
            ("'--etcd-servers=https://ALIASED.test.:2379'", &[]),
            ("'--etcd-servers-overrides=/events#https://a.test:2379;https://b.test'", &["a.test", "b.test"]),
            ("sh, -c, 'exec kube-apiserver --etcd-servers=\"https://a.test\" --v=2'", &["a.test"]),
            ("'--etcd-servers=unix://kine.sock', '--oidc-issuer-url=https://a.test'", &[]),
        ] {
            let spec =
                format!("{{hostAliases: [{{hostnames: [aliased.test]}}], containers: [{{args: [{arguments}]}}]}}");
            let pod = Pod::parse(&format!("{{apiVersion: v1, kind: Pod, spec: {spec}}}")).unwrap();
            assert_eq!(Vec::from_iter(etcd_hosts_needing_dns(&pod)), expected, "{arguments}");
        }
    }
}
