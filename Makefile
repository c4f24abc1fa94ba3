# `make help` lists the targets.

ARCH ?= $(shell uname -m)
TRIPLE := $(ARCH)-unknown-linux-gnu
TARGET := $(or $(CARGO_TARGET_DIR),target)
STATIC := $(TARGET)/$(TRIPLE)/release/deckhand
CA_ROOTS ?= /etc/ssl/certs/ca-certificates.crt
# The executables that upstream's pod specs name.
ALIASES := registration-operator registration work usr/local/bin/node-servant

.PHONY: help build test lint generate conformance node-test install-test demo bench static rootfs

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

# There are no examples. Asking for them selects the features that the tests use, so that the two share one build.
build: ## Build the debug binary and the lab's programs
	cargo build --locked --workspace --bins --examples

# The tests mostly wait, so more of them run at once than a small machine has cores.
test: ## Run the unit tests, and the binary against real API servers
	cargo test --locked --workspace -- --test-threads=6

lint: ## Check format, lints and types, in the tests too
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --test conformance --test node -- -D warnings
	cargo check --locked --workspace

generate: build ## Write the CRDs and RBAC under config/ and charts/
	$(TARGET)/debug/deckhand generate .

conformance: ## Compare with what the Go programs produced; REFERENCE names the folder with crds/ and golden/
	@test -d "$(REFERENCE)/golden" || { echo "Set REFERENCE to the folder that holds crds/ and golden/." >&2; exit 2; }
	DECKHAND_REFERENCE="$(abspath $(REFERENCE))" cargo test --locked --workspace --test conformance

node-test: rootfs ## Build the image and install the chart on a real kubelet; needs root
	cargo test --locked --workspace --test node --no-run
	tests/node/sandbox.sh cargo test --locked --offline --workspace --test node

install-test: ## Install from this git repository and from the packaged crate, and run both
	tests/install.sh

demo: build ## Join a cluster to a hub and deliver a work; WORK=file, KEEP=1
	@$(TARGET)/debug/demo --binary $(TARGET)/debug/deckhand $(if $(WORK),--work "$(WORK)") $(if $(KEEP),--keep)

bench: build static ## Measure a role; ROLE=agent|klusterlet, GO=path, WORKS=n, SCALE=1, LIMITS=1
	@$(TARGET)/debug/bench --binary $(STATIC) $(if $(ROLE),--role $(ROLE)) $(if $(GO),--go "$(GO)") \
		$(if $(WORKS),--works $(WORKS)) $(if $(SCALE),--scale) $(if $(LIMITS),--limits)

# Naming the target keeps the flag away from procedural macros, which cannot be static.
static: ## Build the static release binary
	RUSTFLAGS="-C target-feature=+crt-static" cargo build --locked --release --target $(TRIPLE) --package deckhand

rootfs: static ## Lay out the image's files in dist/rootfs
	rm -rf dist/rootfs
	install -D -m 755 $(STATIC) dist/rootfs/deckhand
	install -D -m 644 $(CA_ROOTS) dist/rootfs/etc/ssl/certs/ca-certificates.crt
	install -D -m 644 LICENSE dist/rootfs/usr/share/doc/deckhand/LICENSE
	install -d dist/rootfs/usr/local/bin
	for alias in $(ALIASES); do ln -s /deckhand dist/rootfs/$$alias; done
