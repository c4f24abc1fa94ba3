//! The health endpoints, and the limits of the server behind them.

use std::{
    io::Read as _,
    net::{TcpListener, TcpStream},
};

use lab::{PATIENCE, server_identity};

use super::support::{agent, assert_fails, assert_holds};

#[test]
fn the_endpoints_are_open_pass_before_joining_and_name_their_checks() {
    let mut agent = agent();
    agent.admission().hold_approval();
    let probe = agent.start().probe();
    for path in ["/healthz", "/livez", "/readyz", "/healthz/hub-kube-config", "/livez/ping"] {
        let reply = probe.wait(path);
        assert_eq!((reply.status, reply.body.as_str()), (200, "ok"), "{path}");
    }
    assert_eq!(probe.wait("/livez?verbose").body, "[+]ping ok\nlivez check passed\n");
    assert_holds(&probe.wait("/readyz?verbose").body, "[+]shutdown ok");
    assert_holds(&probe.wait("/healthz?verbose").body, "[+]hub-kube-config ok");
    assert_holds(&probe.wait("/healthz?verbose&exclude=hub-kube-config").body, "[+]hub-kube-config excluded");
    assert_eq!(probe.wait("/livez/hub-kube-config").status, 404);

    let (stranger, _) = server_identity().unwrap();
    assert_eq!(probe.token("wrong").certificate(&stranger).wait("/healthz").status, 200);
}

#[test]
fn oversized_headers_and_bodies_are_refused() {
    let mut agent = agent();
    let probe = agent.start().probe();
    assert_eq!(probe.clone().header("x-filler", &"x".repeat(30_000)).wait("/livez").status, 200);
    assert_eq!(probe.clone().header("content-length", "2000000").wait("/livez").status, 413);
    // The server may hang up before the caller has read its 431.
    let status = probe.header("x-filler", &"x".repeat(200_000)).get("/livez").map(|reply| reply.status);
    assert!(matches!(status, Ok(431) | Err(_)), "{status:?}");
}

#[test]
fn idle_callers_make_room_for_a_probe_and_are_dropped() {
    let mut agent = agent();
    agent.start().probe().wait("/livez");
    let connect = |_| TcpStream::connect(agent.port().address()).unwrap();
    let mut idle: Vec<_> = (0..520).map(connect).collect();
    assert_eq!(agent.probe().get("/livez").unwrap().status, 200);

    let newest = idle.last_mut().unwrap();
    newest.set_nonblocking(true).unwrap();
    assert!(newest.read(&mut [0]).is_err(), "the probe was answered only after the idle callers had timed out");
    newest.set_nonblocking(false).unwrap();
    newest.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(newest.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_port_that_is_taken_is_a_failure() {
    let mut agent = agent();
    let _taken = TcpListener::bind(agent.port().address()).unwrap();
    let cause = format!("listen on {}", agent.port());
    assert_fails(&mut agent, &cause);
}
