//! A pod that gets a disk, which fills and grows.

use std::sync::{
    Arc, LazyLock, Mutex,
    atomic::{AtomicUsize, Ordering},
};

use lab::{
    ControlPlane, Credential, Gateway, Port, Process,
    cloud::Calls,
    disk::{Cluster, HOME, Installation, Rights, Tenant, claims_of},
    eventually,
    object::name,
};
use serde_json::{Value, json};

use crate::{
    BINARY, Scenario,
    state::{count, gist, gists, plain},
};

static CLUSTER: LazyLock<Arc<Cluster>> = LazyLock::new(|| Arc::new(Cluster::start().unwrap()));

pub struct Story {
    calls: Calls,
    gateway: Gateway,
    deckhand: Installation,
    tenant: Tenant,
    ports: Mutex<Vec<Port>>,
}

impl Story {
    fn run_pod(&self, name: &str) {
        let pod = self.tenant.pod(name, &json!({}));
        eventually("the webhook admits the pod", || self.tenant.cluster.api().create(&pod).is_ok());
    }
}

impl Scenario for Story {
    const STEPS: &[&str] = &["configure", "create", "update", "recreate", "delete"];

    fn new() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let (mut deckhand, calls) = (Installation::new(&CLUSTER, BINARY, Rights::All).unwrap(), Calls::default());
        let gateway = Gateway::start(&CLUSTER, &calls).unwrap();
        let login = CLUSTER.kubeconfig(Credential::Token(CLUSTER.issue_token(HOME, deckhand.account()).unwrap()));
        deckhand.log_in(&gateway.reroute(&login)).flag("--scaling-period=1s");
        // That leaves the webhooks with a certificate, so that the story's first step is only its own.
        deckhand.up().kill();
        let tenant = Tenant::new(&CLUSTER, &format!("run{}x", NEXT.fetch_add(1, Ordering::Relaxed)));
        Self { calls, gateway, deckhand, tenant, ports: Mutex::default() }
    }

    fn calls(&self) -> &Calls {
        &self.calls
    }

    fn gateways(&self) -> Vec<&Gateway> {
        vec![&self.gateway]
    }

    fn cluster(&self) -> &ControlPlane {
        &CLUSTER
    }

    fn elect_leaders(&mut self) {
        self.deckhand.flag("--leader-elect");
    }

    fn spawn(&self, name: &str) -> Process {
        let (process, port) = self.deckhand.successor(name);
        self.ports.lock().unwrap().push(port);
        process
    }

    fn act(&self, step: &str) {
        let tenant = &self.tenant;
        match step {
            "configure" => {
                let policy = json!({"maximumCapacityOfDisk": "4Gi", "maximumNumberOfDisks": 1, "coolDown": "10s"});
                let changes = json!({"policy": policy});
                eventually("the webhook admits the DiskConfig", || tenant.try_config("data", &changes).is_ok());
            }
            "create" => self.run_pod("db"),
            "update" => tenant.fill(&claims_of(&tenant.get("pods/db").unwrap())[0], 90),
            "recreate" => {
                tenant.cluster.delete(&tenant.path("pods/db?gracePeriodSeconds=0"));
                self.run_pod("db");
            }
            _ => tenant.cluster.delete(&tenant.path("diskconfigs/data")),
        }
    }

    fn is_done(&self, step: &str, state: &Value) -> bool {
        let (claims, runs) = (state["claims"].to_string(), state["pods"].to_string().contains("Running"));
        match step {
            "configure" => count(&state["class"]["finalizers"]) == 1,
            "create" => runs && count(&state["claims"]) == 1,
            "update" => claims.matches("2Gi").count() == 2,
            "recreate" => runs && count(&state["claims"]) == 2,
            _ => count(&state["configs"]) == 0 && !state.to_string().contains("discoblocks.io/data"),
        }
    }

    fn state(&self) -> Value {
        let (tenant, claims) = (&self.tenant, self.tenant.claims());
        let sizes = ["/spec/resources", "/status/capacity", "/status/phase"];
        let state = json!({
            "class": gist(&tenant.class(&tenant.name).unwrap(), &[]),
            "configs": gists(&tenant.list("diskconfigs"), &[]),
            "pods": gists(&tenant.list("pods"), &["/status/phase"]),
            // Their names are random.
            "claims": claims.iter().map(|claim| gist(claim, &sizes)).collect::<Value>(),
        });
        let mut words: Vec<_> = claims.iter().map(|claim| (name(claim).to_owned(), "CLAIM".to_owned())).collect();
        words.push((tenant.name.clone(), "TENANT".into()));
        plain(&state, &words, &[])
    }
}
