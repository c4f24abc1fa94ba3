#!/usr/bin/env bash
# Runs a command as the first process of a throwaway node, as root.
#
# The kubelet and containerd write to fixed paths, change the network and want kernel settings of their own. Here they
# get private mounts, processes, cgroups and a network with no way out, and all of it ends with the command.
set -euo pipefail

enter() {
  [ "$(id -u)" = 0 ] || { echo "The real-node test needs root." >&2; exit 1; }
  [ -d /sys/fs/cgroup/memory ] || { echo "The real-node test needs cgroup v1." >&2; exit 1; }
  local groups=() controller path group
  # Beneath our own cgroups, so that their limits still bind.
  while IFS=: read -r _ controller path; do
    controller=${controller#name=}
    group=/sys/fs/cgroup/${controller:-unified}${path%/}/deckhand-node-$$
    mkdir "$group"
    groups+=("$group")
    if [ "$controller" = cpuset ]; then cp "$group"/../cpuset.{cpus,mems} "$group"; fi
  done </proc/self/cgroup
  # Short, because socket paths are limited.
  NODE_DIR=$(mktemp -d /tmp/node.XXXX)
  export NODE_DIR
  local status=0
  (
    for group in "${groups[@]}"; do echo "$BASHPID" >"$group/cgroup.procs"; done
    exec unshare --net --mount --pid --cgroup --uts --ipc --mount-proc --kill-child "$0" "$@"
  ) || status=$?
  find "${groups[@]}" -depth -type d -exec rmdir {} +
  rm -rf --one-file-system "$NODE_DIR"
  exit "$status"
}

private_cgroups() {
  umount --recursive /sys
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for controller in blkio cpu cpuacct cpuset devices freezer memory pids; do
    mount --mkdir -t cgroup -o "$controller" cgroup "/sys/fs/cgroup/$controller"
  done
  mount --mkdir -t cgroup -o none,name=systemd cgroup /sys/fs/cgroup/systemd
}

# Only the network's settings belong to a namespace. The kubelet sees plain files for the three others that it checks.
private_kernel_settings() {
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys
  for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    stand_in=$(mktemp -p /run)
    echo "${setting#*=}" >"$stand_in"
    mount --bind "$stand_in" "/proc/sys/${setting%=*}"
  done
}

private_files() {
  mount -t tmpfs tmpfs /run
  for folder in lib log tmp; do
    mkdir -p "$NODE_DIR/var/$folder"
    mount --bind "$NODE_DIR/var/$folder" "/var/$folder"
  done
  mkdir "$NODE_DIR/etc" "$NODE_DIR/etc.work"
  mount -t overlay -o "lowerdir=/etc,upperdir=$NODE_DIR/etc,workdir=$NODE_DIR/etc.work" overlay /etc
}

# The node also owns the addresses at which pods find the API servers, so no kube-proxy is needed.
private_network() {
  hostname lab-node
  ip link set lo up
  ip link add lab0 type bridge
  ip address add 10.88.0.1/24 dev lab0
  ip link set lab0 up
  for server in 1 2 3; do ip address add "10.96.0.$server/32" dev lo; done
}

[ $$ = 1 ] || enter "$@"
private_cgroups
private_files
private_kernel_settings
private_network
mount --make-rshared /
TMPDIR=$NODE_DIR "$@"
