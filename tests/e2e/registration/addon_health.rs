//! An add-on's availability, from its Lease.

use lab::object;
use serde_json::json;

use super::support::*;

#[test]
fn availability_says_what_the_lease_does_and_follows_it() {
    let agent = joined();
    let namespace = agent.namespace();
    agent.create_addon("own-check", &json!({}), &json!({"healthCheck": {"mode": "Customized"}}));
    agent.patch_addon_status("own-check", &json!({"conditions": [condition("Available", "True", "")]}));
    for (name, year) in [("alive", Some(2999)), ("stale", Some(2020)), ("never-renewed", None)] {
        set_lease(agent.managed(), &namespace, name, year);
    }
    for (name, status, reason) in [
        ("alive", "True", "ManagedClusterAddOnLeaseUpdated"),
        ("stale", "False", "ManagedClusterAddOnLeaseUpdateStopped"),
        ("never-renewed", "False", "ManagedClusterAddOnLeaseUpdateStopped"),
        ("absent", "Unknown", "ManagedClusterAddOnLeaseNotFound"),
    ] {
        create_addon(&agent, name, &json!([]));
        assert_eq!(agent.wait_addon_condition(name, "Available", reason)["status"], status);
    }

    set_lease(agent.managed(), &namespace, "stale", Some(2999));
    agent.wait_addon_condition("stale", "Available", "ManagedClusterAddOnLeaseUpdated");
    assert_eq!(object::conditions(&agent.addon("own-check")), [condition("Available", "True", "")]);
}
