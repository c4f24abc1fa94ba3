//! Names and marks. Those that Discoblocks has are the same here, so that either program finds the other's objects.

use super::api::Labels;

/// On a claim: the name of its DiskConfig.
pub const CONFIG_LABEL: &str = "discoblocks";
/// On an extra claim: the first claim of its family, and its place after that one.
pub const PARENT_LABEL: &str = "discoblocks-parent";
pub const INDEX_LABEL: &str = "discoblocks-index";
pub const FINALIZER_PREFIX: &str = "discoblocks.io/";
pub const RETIRED_SCHEDULER: &str = "discoblocks-scheduler";
/// The leader's lease, and the controller that Events name.
pub const CONTROLLER: &str = "49ccccaf.discoblocks.ondat.io";

/// On a claim: when it was last grown, or added.
pub const SCALED_AT: &str = "discoblocks/scaled-at";
/// On an extra claim that deckhand added, and on its holder. With it, neither needs the DiskConfig any more.
pub const MOUNT_POINT: &str = "discoblocks/mount-point";
/// On a holder and on a Job: the pod that it serves, and the claim.
pub const POD: &str = "discoblocks/pod";
pub const CLAIM: &str = "discoblocks/pvc";
/// On a holder: the UID of its pod.
pub const HOLDER_OF: &str = "discoblocks/holder-of";
pub const HOLDER_CONTAINER: &str = "hold";
/// On a holder: the containers that have its disk. On a Job: those that are to get it.
pub const CONTAINERS: &str = "discoblocks/containers";
/// On a Job: what it does, the namespace of its pod, and the holder's container.
pub const OPERATION: &str = "discoblocks/operation";
pub const NAMESPACE: &str = "discoblocks/namespace";
pub const SOURCE: &str = "discoblocks/source";

/// Marks deckhand's own pods, which never get a disk.
pub const OWN_LABEL: (&str, &str) = ("app.kubernetes.io/name", "deckhand");

/// What may follow the slash in a finalizer.
const MAX_FINALIZER_NAME: usize = 63;
const POD_LABEL_PREFIX: &str = "discoblocks/";

/// 32-bit FNV-1a.
fn hash(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

pub fn hashed(a: &str, b: &str, c: &str) -> String {
    format!("discoblocks-{}-{}-{}", hash(a), hash(b), hash(c))
}

/// Whether some prefix gives this name to a claim of this DiskConfig.
pub fn is_claim_of(claim: &str, config: &str, namespace: &str) -> bool {
    let suffix = format!("-{}-{}", hash(config), hash(namespace));
    let prefix = claim.strip_prefix("discoblocks-").and_then(|rest| rest.strip_suffix(&suffix));
    prefix.is_some_and(|digits| digits.parse::<u32>().is_ok())
}

pub fn pod_label(config_uid: &str) -> String {
    format!("{POD_LABEL_PREFIX}{}", hash(config_uid))
}

pub fn is_pod_label(key: &str) -> bool {
    key.strip_prefix(POD_LABEL_PREFIX).is_some_and(|digits| digits.parse::<u32>().is_ok())
}

pub fn is_own_pod(labels: &Labels) -> bool {
    labels.get(OWN_LABEL.0).is_some_and(|name| name == OWN_LABEL.1)
}

pub fn claim_finalizer(config: &str) -> String {
    format!("{FINALIZER_PREFIX}{config}")
}

/// `None` if the API server would refuse it for its length.
pub fn class_finalizer(config: &str, namespace: &str) -> Option<String> {
    (config.len() + 1 + namespace.len() <= MAX_FINALIZER_NAME)
        .then(|| format!("{FINALIZER_PREFIX}{config}-{namespace}"))
}

/// The third part is how Go prints the topology term.
pub fn zonal_class(class_uid: &str, class: &str, key: &str, zone: &str) -> String {
    let requirement = format!("TopologySelectorLabelRequirement{{Key:{key},Values:[{zone}],}}");
    let term =
        format!("&TopologySelectorTerm{{MatchLabelExpressions:[]TopologySelectorLabelRequirement{{{requirement},}},}}");
    hashed(class_uid, class, &term)
}

pub fn holder(claim: &str, pod_uid: &str) -> String {
    format!("{claim}-{}", hash(pod_uid))
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0f8fad5b-d9cb-469f-a165-70867728950e";

    #[test]
    fn names_equal_those_from_gos_libraries() {
        assert_eq!([hash(""), hash("a")], [2_166_136_261, 3_826_002_220]);
        assert_eq!(hashed(UID, "data", "default"), "discoblocks-572823233-3631407781-2470140894");
        assert_eq!(hashed("node-a", "data", "default"), "discoblocks-79934867-3631407781-2470140894");
        assert_eq!(pod_label(UID), "discoblocks/572823233");
        assert_eq!(
            zonal_class("7c9e6679-7425-40de-944b-e07fc1f90ae7", "ebs-sc", "topology.kubernetes.io/zone", "eu-west-1a"),
            "discoblocks-151384211-2410839268-4165645949"
        );
    }

    #[test]
    fn a_claim_is_known_by_its_config_and_namespace() {
        let claim = hashed("any prefix", "data", "default");
        assert!(is_claim_of(&claim, "data", "default"));
        assert!(!is_claim_of(&claim, "data", "other") && !is_claim_of(&claim, "logs", "default"));
        assert!(!is_claim_of("discoblocks-mine-3631407781-2470140894", "data", "default"));
    }

    #[test]
    fn a_class_finalizer_has_at_most_63_characters_after_the_slash() {
        assert!(class_finalizer(&"a".repeat(60), "ns").is_some());
        assert!(class_finalizer(&"a".repeat(61), "ns").is_none());
    }
}
