//! `deckhand gce` against the recorded runs of the Go program, and the simulator against Google's discovery document.

mod discovery;
mod recording;
mod steps;

use std::fs;

use lab::gce::Gce;
use serde_json::Value;

use self::recording::Recording;
use crate::{BINARY, reference};

macro_rules! recordings {
    ($($name:ident),*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn the_same_inputs_give_the_same_result() {
                golden(stringify!($name)).replay(&mut Gce::new(BINARY));
            }

            #[test]
            fn a_takeover_writes_nothing_and_a_teardown_leaves_only_what_is_the_users() {
                let (mut recording, mut gce) = (golden(stringify!($name)), Gce::new(BINARY));
                recording.take_over(gce.flag("--drift-sweep-period=1s"));
                recording.tear_down(&gce);
            }
        }
    )*};
}

recordings!(
    node_init,
    routes,
    cloud_allocator,
    external_cluster,
    external_local,
    external_static_ip,
    external_source_ranges,
    external_deny_firewall,
    internal_cluster,
    internal_local,
    internal_shared_backend,
    classes
);

fn golden(name: &str) -> Recording {
    Recording::new(read(&name.replace('_', "-")))
}

fn read(name: &str) -> Value {
    serde_json::from_slice(&fs::read(reference(&format!("golden/gce/{name}.json"))).unwrap()).unwrap()
}
