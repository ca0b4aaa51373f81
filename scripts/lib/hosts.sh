# shellcheck shell=bash
# Two hosts on one machine, for tests and benchmarks. Source this file, and then:
#
#   hosts_isolate "$@"      # first: starts the script again, cut off from the machine's network
#   hosts_up                # host1 (10.77.0.1, fd77::1) and host2 (10.77.0.2, fd77::2), on eth0
#   hosts_loss 10
#   on host1 fi_pingpong &
#   on host2 fi_pingpong "$(host_address host1)"
#   host_bytes host1 eth0
#
# No privilege is needed where user namespaces are allowed. Nothing has a machine-wide name, so any
# number of runs can go at once. Nothing needs cleaning up either: the script is the first process
# of a pid namespace, so its processes, hosts and mounts all end with it, however it ends.

# shellcheck source=scripts/lib/outcome.sh
source "$(dirname "${BASH_SOURCE[0]}")/outcome.sh"

HOSTS=(host1 host2)
PATH=$PATH:/usr/sbin:/sbin # ip and nft

hosts_unshare_options() {
  ((EUID == 0)) || echo --map-root-user
  echo --net --mount --pid --fork --kill-child --mount-proc
}

# Succeeds if this machine lets us make namespaces.
hosts_possible() {
  # shellcheck disable=SC2046 # a list of options
  unshare $(hosts_unshare_options) true 2>/dev/null
}

# hosts_isolate "$@": returns in a new run of the script that has only a loopback interface, and a
# scratch folder, $HOSTS_DIR. Exits with 77, "cannot run", where namespaces are forbidden.
hosts_isolate() {
  if (($$ != 1)) || [[ -z ${HOSTS_ISOLATED:-} ]]; then
    hosts_possible || cannot_run "this machine does not allow new namespaces"
    # shellcheck disable=SC2046 # a list of options
    HOSTS_ISOLATED=1 exec unshare $(hosts_unshare_options) "$BASH" "$0" "$@"
  fi
  trap 'exit 130' INT # the first process of a namespace gets only the signals that it handles
  trap 'exit 143' TERM
  export HOSTS_DIR=/dev/shm/hosts
  hosts_mount_private
  mkdir "$HOSTS_DIR"
  # libfabric's verbs provider would search the kernel's symbols as each process starts.
  mount --bind /dev/null /proc/kallsyms 2>/dev/null || true
  ip link set lo up
}

# Some containers refuse a fresh /sys. Programs then see stale interface details, but still run.
hosts_mount_private() {
  mount -t sysfs sysfs /sys 2>/dev/null || true
  mount -t tmpfs tmpfs /dev/shm
}

# hosts_up [MTU]: makes the two hosts, each with its own network, name, IPC and /dev/shm.
hosts_up() {
  local mtu=${1:-1500} host pids=()
  {
    echo "127.0.0.1 localhost"
    for host in "${HOSTS[@]}"; do echo "$(host_address "$host") $host"; done
  } >"$HOSTS_DIR/etc-hosts"
  mount --bind "$HOSTS_DIR/etc-hosts" /etc/hosts

  for host in "${HOSTS[@]}"; do
    host_start "$host"
    pids+=("$(<"$HOSTS_DIR/$host.pid")")
  done
  ip link add eth0 netns "${pids[0]}" type veth peer name eth0 netns "${pids[1]}"
  for host in "${HOSTS[@]}"; do
    on "$host" ip -batch - <<END
address add $(host_address "$host")/24 dev eth0
address add $(host_address6 "$host")/64 dev eth0 nodad
link set eth0 mtu $mtu addrgenmode none
link set eth0 up
link set lo up
END
  done
  # The kernel reports the carrier a moment later, and providers skip an interface without one.
  for host in "${HOSTS[@]}"; do
    until [[ $(on "$host" ip -brief link show eth0) == *" UP "* ]]; do sleep 0.02; done
  done
}

# A host is a sleeping process that holds the namespaces.
host_start() {
  local host=$1 pid
  read -r pid < <(unshare --net --uts --ipc --mount "$BASH" -ec "
    $(declare -f hosts_mount_private)
    hostname $host
    cd $HOSTS_DIR
    hosts_mount_private
    mkdir $HOSTS_DIR
    mount --no-canonicalize --bind . $HOSTS_DIR
    echo \$\$
    exec sleep infinity")
  echo "$pid" >"$HOSTS_DIR/$host.pid"
}

host_address() { echo "10.77.0.${1#host}"; }
host_address6() { echo "fd77::${1#host}"; }
host_netns() { echo "/proc/$(<"$HOSTS_DIR/$1.pid")/ns/net"; }

# on HOST COMMAND...: runs a program there, with this environment and working directory.
on() { nsenter --target "$(<"$HOSTS_DIR/$1.pid")" --net --uts --ipc --mount --wd="$PWD" "${@:2}"; }

# host_pin HOST [CORES]: what MPI launchers start there runs on these cores, or again on any.
host_pin() { echo "${2:+taskset --cpu-list $2}" >"$HOSTS_DIR/$1.pin"; }
# pinned_on HOST COMMAND...: like `on`, and on those cores.
pinned_on() {
  local pin=()
  [[ ! -e $HOSTS_DIR/$1.pin ]] || read -ra pin <"$HOSTS_DIR/$1.pin"
  on "$1" "${pin[@]}" "${@:2}"
}

# host_mtu HOST MTU
host_mtu() { on "$1" ip link set eth0 mtu "$2"; }

# hosts_loss PERCENT [PROTOCOLS]: drops that share of the packets between the hosts, both ways, in
# steps of 0.1; 0 ends it. PROTOCOLS is "udp" by default, which spares the programs' own control
# connections.
hosts_loss() {
  local protocols=${2:-udp} host per_mille
  per_mille=$(awk -v percent="$1" 'BEGIN { printf "%.0f", 10 * percent }')
  for host in "${HOSTS[@]}"; do
    # One segment at a time, so that single packets are lost and not whole bursts.
    on "$host" ip link set eth0 gso_max_segs $((per_mille > 0 ? 1 : 65535))
    on "$host" nft flush ruleset
    ((per_mille > 0)) || continue
    on "$host" nft -f - <<END
table inet loss {
  chain input {
    type filter hook input priority 0
    iifname eth0 meta l4proto { $protocols } numgen random mod 1000 <= $((per_mille - 1)) counter drop
  }
}
END
  done
}

# host_lost HOST: the packets that hosts_loss has dropped on their way to it.
host_lost() { on "$1" nft list table inet loss | sed -n 's/.*counter packets \([0-9]*\).*/\1/p'; }

# host_bytes HOST INTERFACE: the bytes that it has sent. What a host sends to its own address counts
# on lo, whichever interface holds that address.
host_bytes() {
  on "$1" cat /proc/net/dev | tr : ' ' | awk -v name="$2" '$1 == name { print $10 }'
}

# host_await_port HOST PORT: waits up to 10 s for a TCP server to listen there.
host_await_port() {
  local tries
  for ((tries = 0; tries < 500; tries++)); do
    [[ -z $(on "$1" ss -Hltn "sport = :$2") ]] || return 0
    sleep 0.02
  done
  echo "nothing listens on port $2 of $1" >&2
  return 1
}
