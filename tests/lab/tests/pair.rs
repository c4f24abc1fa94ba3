//! The lab's own promises, checked with plain requests in the agent's place.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use lab::object::{self, is_true};
use lab::{Agent, Api, ApiError, Credential, Identity, Lab, Probe, Subject, consistently, eventually, validity_of};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::{Value, json};

const CSRS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const A_WHILE: Duration = Duration::from_secs(1);

/// Plays an agent by hand.
struct Applicant {
    agent: Agent,
    bootstrap: Api,
    key: KeyPair,
}

#[cfg(test)]
impl Applicant {
    fn new() -> Self {
        let agent = Agent::new(&Lab::shared(), "never-started");
        Self { bootstrap: Api::new(agent.bootstrap_kubeconfig()).unwrap(), key: KeyPair::generate().unwrap(), agent }
    }

    fn register(&self) {
        let cluster = json!({
            "apiVersion": "cluster.open-cluster-management.io/v1",
            "kind": "ManagedCluster",
            "metadata": {"name": self.agent.cluster_name()},
            "spec": {"hubAcceptsClient": false},
        });
        self.bootstrap.create(&cluster).unwrap();
    }

    /// Returns the path of the new CSR.
    fn request(&self, sender: &Api, subject: &Subject) -> String {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, &subject.groups[0]);
        params.distinguished_name.push(DnType::CommonName, &subject.user);
        let request = params.serialize_request(&self.key).unwrap().pem().unwrap();
        let labels = json!({"open-cluster-management.io/cluster-name": self.agent.cluster_name()});
        let csr = json!({
            "metadata": {"generateName": "test-", "labels": labels},
            "spec": {
                "request": BASE64_STANDARD.encode(request),
                "signerName": "kubernetes.io/kube-apiserver-client",
                "usages": ["digital signature", "client auth"],
            },
        });
        format!("{CSRS}/{}", object::name(&sender.post(CSRS, &csr).unwrap()))
    }

    fn csr(&self, path: &str) -> Value {
        self.agent.hub().get(path).unwrap()
    }

    fn certificate(&self, path: &str) -> Vec<u8> {
        eventually("the certificate is issued", || object::bytes(&self.csr(path)["status"]["certificate"]))
    }

    fn client(&self, path: &str) -> Api {
        let certificate = String::from_utf8(self.certificate(path)).unwrap();
        self.agent.hub().api_as(Credential::Certificate(Identity { certificate, key: self.key.serialize_pem() }))
    }

    fn join(&self) -> Api {
        self.register();
        let client = self.client(&self.request(&self.bootstrap, &self.agent.hub_subject()));
        eventually("the cluster may read its works", || client.list(&self.agent.works_path()).ok());
        client
    }

    fn stays_pending(&self, path: &str) {
        consistently(A_WHILE, "the CSR is pending", || object::conditions(&self.csr(path)).is_empty());
    }
}

fn refusal<T>(outcome: anyhow::Result<T>) -> Option<u16> {
    ApiError::code_of(&outcome.err()?)
}

#[test]
fn a_joined_cluster_has_rights_over_itself_and_no_other() {
    let (applicant, other) = (Applicant::new(), Applicant::new());
    let (client, agent) = (applicant.join(), &applicant.agent);
    other.join();

    eventually("the cluster is accepted", || is_true(&agent.cluster().unwrap(), "HubAcceptedManagedCluster"));
    assert!(agent.cluster_lease().is_some());
    assert!(client.get(&agent.cluster_path()).unwrap().is_some());
    assert_eq!(refusal(client.get(&other.agent.cluster_path())), Some(403));
    assert_eq!(refusal(client.list(&other.agent.works_path())), Some(403));
    assert_eq!(refusal(applicant.bootstrap.list(&agent.works_path())), Some(403));

    agent.hub().patch(&agent.cluster_path(), &json!({"spec": {"hubAcceptsClient": false}}));
    eventually("the rights are withdrawn", || refusal(client.list(&agent.works_path())) == Some(403));
}

#[test]
fn approval_and_acceptance_wait_until_released() {
    let applicant = Applicant::new();
    let agent = &applicant.agent;
    agent.admission().hold_approval();
    agent.admission().hold_acceptance();
    applicant.register();
    let csr = applicant.request(&applicant.bootstrap, &agent.hub_subject());
    applicant.stays_pending(&csr);

    agent.admission().approve();
    let client = applicant.client(&csr);
    consistently(A_WHILE, "the cluster has no rights", || refusal(client.list(&agent.works_path())) == Some(403));

    agent.admission().accept();
    eventually("the cluster has rights", || client.list(&agent.works_path()).ok());
}

#[test]
fn approval_waits_for_the_cluster_to_appear() {
    let applicant = Applicant::new();
    let csr = applicant.request(&applicant.bootstrap, &applicant.agent.hub_subject());
    applicant.stays_pending(&csr);

    applicant.register();
    eventually("the CSR is approved", || is_true(&applicant.csr(&csr), "Approved"));
}

#[test]
fn a_denied_request_says_so() {
    let applicant = Applicant::new();
    applicant.agent.admission().deny();
    let csr = applicant.request(&applicant.bootstrap, &applicant.agent.hub_subject());
    eventually("the CSR is denied", || is_true(&applicant.csr(&csr), "Denied"));
}

#[test]
fn only_a_cluster_itself_can_renew_and_certificates_can_be_short() {
    let (applicant, other) = (Applicant::new(), Applicant::new());
    let (client, subject) = (applicant.join(), applicant.agent.hub_subject());
    applicant.stays_pending(&applicant.request(&other.join(), &subject));
    applicant.stays_pending(&applicant.request(&applicant.bootstrap, &other.agent.hub_subject()));

    applicant.agent.admission().sign_for(Duration::from_secs(20));
    let renewal = applicant.request(&client, &subject);
    eventually("the renewal is approved", || is_true(&applicant.csr(&renewal), "Approved"));
    let validity = validity_of(&applicant.certificate(&renewal)).unwrap();
    assert_eq!(validity.end.duration_since(validity.start).unwrap(), Duration::from_secs(20));
    assert!(applicant.client(&renewal).list(&applicant.agent.works_path()).is_ok());
}

#[test]
fn the_agent_may_deploy_workloads_but_is_no_administrator_and_is_audited() {
    let agent = Agent::new(&Lab::shared(), "never-started");
    let client = Api::new(agent.kubeconfig()).unwrap();
    client.post(&agent.workload_path("v1", "configmaps"), &agent.config_map("a", &json!({}))).unwrap();
    assert_eq!(refusal(client.delete("/api/v1/nodes/n")), Some(403));

    let requests = eventually("both are logged", || Some(agent.managed_requests()).filter(|all| all.len() == 2));
    let mut seen: Vec<_> =
        requests.iter().map(|r| format!("{} {}/{} {}", r.verb, r.resource, r.name, r.code)).collect();
    seen.sort();
    assert_eq!(seen, ["create configmaps/a 201", "delete nodes/n 403"]);
}

#[test]
fn an_issued_certificate_carries_every_group_until_it_expires() {
    let (lab, now, hour) = (Lab::shared(), SystemTime::now(), Duration::from_hours(1));
    let who_am_i = |validity| {
        let identity = lab.hub().issue_certificate(&Subject::new("ann", &["a", "b", "c"]), validity);
        let client = lab.hub().api_as(Credential::Certificate(identity));
        client.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &json!({}))
    };
    let user = &who_am_i(now - hour..now + hour).unwrap()["status"]["userInfo"];
    assert_eq!((&user["username"], &user["groups"]), (&json!("ann"), &json!(["a", "b", "c", "system:authenticated"])));
    assert_eq!(refusal(who_am_i(now - 2 * hour..now - hour)), Some(401));
}

#[test]
fn the_probe_negotiates_what_it_is_told_to() {
    let suite = rustls::CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384;
    let probe = Probe::new(Lab::shared().hub().port().address()).versions(&[&rustls::version::TLS12]).suites(&[suite]);
    let reply = probe.get("/livez").unwrap();
    assert_eq!((reply.status, reply.body.as_str()), (200, "ok"));
    assert_eq!((reply.version, reply.suite), (rustls::ProtocolVersion::TLSv1_2, suite));
    assert_eq!(probe.token("not-a-token").get("/metrics").unwrap().status, 401);
}
