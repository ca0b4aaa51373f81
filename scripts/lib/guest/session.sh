# shellcheck shell=bash
# What runs inside the guest. It has three Soft-RoCE devices:
#
#   rxe0, rxe1   on the two ends of a veth pair (v0 and v1, MTU 9000), which can lose packets
#   rxe2         on a dummy interface (d0, MTU 1500), whose port a test may take down

guest_network() {
  ip -batch - <<'END'
link set lo up
link add v0 mtu 9000 type veth peer name v1 mtu 9000
link add d0 type dummy
address add 10.88.0.1/24 dev v0
address add 10.88.0.2/24 dev v1
address add 10.89.0.1/24 dev d0
link set v0 up
link set v1 up
link set d0 up
rule add pref 100 lookup local
rule del pref 0
rule add pref 10 iif lo from 10.88.0.1 to 10.88.0.2 lookup 10
rule add pref 11 iif lo from 10.88.0.2 to 10.88.0.1 lookup 11
route add 10.88.0.2 dev v0 table 10
route add 10.88.0.1 dev v1 table 11
END
  # Both ends are this host's, so without the rules and this, nothing would cross the pair.
  echo 1 >/proc/sys/net/ipv4/conf/all/accept_local
  rdma link add rxe0 type rxe netdev v0 &&
    rdma link add rxe1 type rxe netdev v1 &&
    rdma link add rxe2 type rxe netdev d0
}

# guest_loss PERCENT: between rxe0 and rxe1. Traffic within one device passes no interface.
guest_loss() {
  local end
  for end in v0 v1; do tc qdisc replace dev "$end" root netem loss "$1%" limit 100000; done
}

guest_lost() { tc -s qdisc show dev v0 | sed -n 's/.*dropped \([0-9]*\).*/\1/p'; }

# guest_session COMMAND...: runs it, tells the host its status, and switches off.
guest_session() {
  export PATH=/usr/sbin:/usr/bin:/sbin:/bin
  export -f guest_loss guest_lost
  guest_network && "$@"
  echo $? >/dev/ttyS1
  /dev/shm/busybox poweroff -f
}
