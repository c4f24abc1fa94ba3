#!/usr/bin/env bash
# Installs deckhand in the two ways that need no clone of ours, and has each binary do something real.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

check() {
  local name=$1
  shift
  # A debug build proves the same about the sources, and both installs share its dependencies.
  cargo install --locked --debug --root "$scratch/$name" --target-dir "${CARGO_TARGET_DIR:-target}" "$@"
  "$scratch/$name/bin/deckhand" generate "$scratch/$name"
  diff -r "$scratch/$name/config/crds" config/crds
}

check git --git "file://$PWD" --rev "$(git rev-parse HEAD)" deckhand
cargo package --locked --allow-dirty --no-verify --package deckhand --target-dir "$scratch"
# With the archive's old dates, cargo would take an earlier build for this one.
tar --touch -xzf "$scratch"/package/deckhand-*.crate -C "$scratch"
check crate --path "$scratch"/deckhand-*/
