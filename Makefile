# `make help` lists the targets.

ARCH ?= $(shell uname -m)
TRIPLE := $(ARCH)-unknown-linux-gnu
TARGET := $(or $(CARGO_TARGET_DIR),target)
STATIC := $(TARGET)/$(TRIPLE)/release/deckhand
CA_ROOTS ?= /etc/ssl/certs/ca-certificates.crt
# Google's description of the Compute API, as its Python client ships it.
GOOGLE_CLIENT := $(abspath $(TARGET))/google-api-python-client
COMPUTE_DISCOVERY ?= $(GOOGLE_CLIENT)/googleapiclient/discovery_cache/documents/compute.v1.json
# The executables that upstream's pod specs name.
ALIASES := registration-operator registration work usr/local/bin/node-servant manager \
	cloud-controller-manager usr/local/bin/cloud-controller-manager ko-app/cloud-controller-manager

.PHONY: help build test chaos fuzz lint generate conformance node-test install-test demo bench static rootfs

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

# There are no examples. Asking for them selects the features that the tests use, so that the two share one build.
build: ## Build the debug binary and the lab's programs
	cargo build --locked --workspace --bins --examples

# The tests mostly wait, so more of them run at once than a small machine has cores.
test: ## Run the unit tests, and the binary against real API servers
	cargo test --locked --workspace -- --test-threads=6

chaos: ## Take each role through a story under every fault; SEED=n, FIRST=n, RUNS=n, ROLE=name, FAULT=name
	CHAOS_SEED=$(SEED) CHAOS_FIRST=$(FIRST) CHAOS_RUNS=$(RUNS) CHAOS_FAULT=$(FAULT) \
		cargo test --locked --workspace --test chaos -- --test-threads=5 --show-output $(subst -,_,$(ROLE))

fuzz: ## Feed the parsers more damaged input than `make test` does; CASES=n, SEED=n
	FUZZ_CASES=$(or $(CASES),20000) FUZZ_SEED=$(or $(SEED),1) cargo test --locked --workspace --bin deckhand fuzz_

lint: ## Check format, lints and types, in the tests too
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --test chaos --test conformance --test node -- -D warnings
	cargo check --locked --workspace

generate: build ## Write the CRDs and RBAC under config/ and charts/
	$(TARGET)/debug/deckhand generate .

conformance: $(COMPUTE_DISCOVERY) ## Compare with what the Go programs produced; REFERENCE names the folder with crds/ and golden/
	@test -d "$(REFERENCE)/golden" || { echo "Set REFERENCE to the folder that holds crds/ and golden/." >&2; exit 2; }
	DECKHAND_REFERENCE="$(abspath $(REFERENCE))" COMPUTE_DISCOVERY="$(abspath $(COMPUTE_DISCOVERY))" \
		cargo test --locked --workspace --test conformance -- --test-threads=4

$(GOOGLE_CLIENT)/%.json:
	micromamba create --yes --quiet --no-deps --override-channels --channel conda-forge --prefix $(GOOGLE_CLIENT) \
		google-api-python-client=2.193.0

node-test: rootfs ## Build the image and install the chart on a real kubelet; needs root
	cargo test --locked --workspace --test node --no-run
	tests/node/sandbox.sh cargo test --locked --offline --workspace --test node

install-test: ## Install from this git repository and from the packaged crate, and run both
	tests/install.sh

demo: build ## Show a role at work on throwaway clusters; ROLE=agent|disk-config|gce|alibaba, WORK=file, KEEP=1
	@$(TARGET)/debug/demo --binary $(TARGET)/debug/deckhand $(if $(ROLE),--role $(ROLE)) \
		$(if $(WORK),--work "$(WORK)") $(if $(KEEP),--keep)

bench: build static ## Measure a role; ROLE=agent|klusterlet|disk-config|gce|gke-tenant|alibaba, GO=path, WORKS=n, NODES=n, PODS=n, TENANTS=n, SCALE=1, LIMITS=1, SOAK=minutes
	@$(TARGET)/debug/bench --binary $(STATIC) $(if $(ROLE),--role $(ROLE)) $(if $(GO),--go "$(GO)") \
		$(if $(WORKS),--works $(WORKS)) $(if $(NODES),--nodes $(NODES)) $(if $(PODS),--pods $(PODS)) \
		$(if $(TENANTS),--tenants $(TENANTS)) $(if $(SCALE),--scale) $(if $(LIMITS),--limits) $(if $(SOAK),--soak $(SOAK))

# Most of the RSS is pages of the binary, so it has neither relocations nor unwind tables.
# Naming the target keeps the flags away from procedural macros, which cannot be static.
static: ## Build the static release binary
	RUSTFLAGS="-C target-feature=+crt-static -C relocation-model=static -C force-unwind-tables=no" \
		cargo build --locked --release --target $(TRIPLE) --package deckhand

rootfs: static ## Lay out the image's files in dist/rootfs
	rm -rf dist/rootfs
	install -D -m 755 $(STATIC) dist/rootfs/deckhand
	install -D -m 644 $(CA_ROOTS) dist/rootfs/etc/ssl/certs/ca-certificates.crt
	install -D -m 644 LICENSE dist/rootfs/usr/share/doc/deckhand/LICENSE
	install -d dist/rootfs/usr/local/bin dist/rootfs/ko-app
	for alias in $(ALIASES); do ln -s /deckhand dist/rootfs/$$alias; done
