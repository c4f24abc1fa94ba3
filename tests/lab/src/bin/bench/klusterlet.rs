//! The operator's scenario: it starts on a cluster where its Klusterlets are already waiting.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use lab::{OPERATOR_NAMESPACE, Operator, time_repair};
use serde_json::json;

use crate::meter::Meter;
use crate::scenario::{
    DRIFT_REPAIR, Figure, Metric, PEAK_ANONYMOUS, PEAK_RSS, REQUESTS, Scenario, TIME_FOR_REPAIR, Unit,
};
use crate::traffic;

pub const SCENARIO: Scenario = Scenario {
    describe: |count| format!("{count} Singleton Klusterlet{}", if count == 1 { "" } else { "s" }),
    measure,
    baseline: &[PEAK_RSS.is(91.0), REQUESTS.is(182.0)],
    baseline_size: 1,
};

const CPU_TIME: Metric = Metric::cost("CPU time", Unit::Seconds);
const TIME_TO_CONVERGE: Metric = Metric::cost("Time to converge", Unit::Seconds);

fn measure(program: &Path, count: u32) -> Result<Vec<Figure>> {
    let mut operator = Operator::new(program)?;
    // The Go operator needs more rights than ours, and neither should spend requests on refusals.
    operator.cluster().api().apply(&json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "bench"},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": OPERATOR_NAMESPACE, "name": "klusterlet"}],
    }))?;
    let names: Vec<_> = (0..count).map(|index| format!("k{index}")).collect();
    for name in &names {
        let (mode, namespace) = (json!({"mode": "Singleton"}), format!("open-cluster-management-{name}"));
        let spec = json!({"clusterName": name, "namespace": namespace, "deployOption": mode, "imagePullSpec": "a:v1"});
        operator.put_klusterlet(name, &spec);
    }

    let start = Instant::now();
    let meter = Meter::start(operator.start().process().pid());
    for name in &names {
        operator.wait_applied(name);
        operator.wait_condition(name, "Available", "False/NoAvailablePods");
    }
    let converged = start.elapsed();
    let (cpu_time, requests) = traffic::costs_at_last_write(&meter, || operator.requests())?;
    let steady = traffic::steady_state(|| operator.requests());
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/open-cluster-management:k0-work:agent";
    let repair = time_repair(operator.cluster().api(), role, TIME_FOR_REPAIR)?;
    let repair = repair.map_or(DRIFT_REPAIR.gave_up(TIME_FOR_REPAIR), |time| DRIFT_REPAIR.took(time));
    operator.process().ensure_running()?;
    let peaks = meter.finish()?;
    let costs = [
        PEAK_RSS.is(peaks.resident),
        PEAK_ANONYMOUS.is(peaks.anonymous),
        CPU_TIME.took(cpu_time),
        REQUESTS.is(requests),
        TIME_TO_CONVERGE.took(converged),
    ];
    Ok(costs.into_iter().chain(steady).chain([repair]).collect())
}
