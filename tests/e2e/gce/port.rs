//! The secure port.

use std::time::{Duration, SystemTime};

use lab::{Subject, gce::ZONES, server_identity};

use super::gce;

#[test]
fn health_is_open_and_metrics_need_a_caller_whom_the_cluster_allows() {
    let mut gce = gce();
    gce.add_node("n1", ZONES[0]);
    gce.start().cluster.wait_initialized("n1");
    assert_eq!(["/healthz", "/readyz", "/metrics"].map(|path| gce.probe().wait(path).status), [200, 200, 403]);
    assert_eq!(gce.probe().token("wrong").wait("/metrics").status, 401);

    let now = SystemTime::now();
    let validity = now - Duration::from_hours(1)..now + Duration::from_hours(1);
    let [allowed, other] = ["system:monitoring", "others"]
        .map(|group| gce.cluster.issue_certificate(&Subject::new("scraper", &[group]), validity.clone()));
    assert_eq!(gce.probe().certificate(&other).wait("/metrics").status, 403);
    let series = r#"cloudprovider_gce_api_request_duration_seconds_count{region="<n/a>",request="instances_get",version="v1",zone="us-central1-a"}"#;
    assert!(gce.probe().certificate(&allowed).wait("/metrics").body.contains(series));

    gce.manager.write("ca.crt", server_identity().unwrap().1);
    gce.flag("--client-ca-file=ca.crt").restart();
    assert_eq!(gce.probe().certificate(&allowed).wait("/metrics").status, 401);
}

#[test]
fn it_serves_the_given_certificate_and_opens_the_given_paths() {
    let (mut gce, (identity, _)) = (gce(), server_identity().unwrap());
    gce.manager.write("tls.crt", &identity.certificate);
    gce.manager.write("tls.key", &identity.key);
    gce.manager.flags(&["--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key"]);
    let reply = gce.flag("--authorization-always-allow-paths=/metr*").start().probe().wait("/metrics");
    assert_eq!((reply.status, gce.probe().wait("/healthz").status), (200, 403));
    assert_eq!(reply.certificate, pem::parse(&identity.certificate).unwrap().contents());
}
