# shellcheck shell=bash
# A shaped link between the two hosts of hosts.sh, beside their veth. After hosts_up:
#
#   link_up build/bin/shaped_link    # wan0: 10.78.0.1 and 10.78.0.2, where TCP uses CUBIC
#   link_shape 100 2000 1000000      # Mbit/s, round trip in us, queue in bytes; see shaped_link.cpp
#   link_count                       # JSON: what has gone from host1 to host2 since the last count

link_address() { echo "10.78.0.${1#host}"; }

link_up() {
  local host spaces=()
  [[ -w /dev/net/tun ]] || cannot_run "a shaped link needs /dev/net/tun"
  for host in "${HOSTS[@]}"; do spaces+=("$(host_netns "$host")"); done
  mkfifo "$HOSTS_DIR"/link.{in,out}
  "$1" wan0 "${spaces[@]}" <"$HOSTS_DIR/link.in" >"$HOSTS_DIR/link.out" &
  exec {LINK_IN}>"$HOSTS_DIR/link.in" {LINK_OUT}<"$HOSTS_DIR/link.out"
  read -r -u "$LINK_OUT" _ || fail "the shaped link did not start"
  for host in "${HOSTS[@]}"; do
    # Without a qdisc of the host's own, the link's is the only queue.
    on "$host" tc qdisc replace dev wan0 root noqueue
    on "$host" ip -batch - <<END
address add $(link_address "$host")/24 dev wan0 noprefixroute
link set wan0 addrgenmode none
link set wan0 up
route add 10.78.0.0/24 dev wan0 congctl cubic
END
    # A connection must not start from what an earlier one learnt on another shape.
    on "$host" tee /proc/sys/net/ipv4/tcp_no_metrics_save <<<1 >/dev/null
  done
}

link_ask() {
  local reply
  echo "$*" >&"$LINK_IN"
  read -r -u "$LINK_OUT" reply || fail "the shaped link has ended"
  echo "$reply"
}

link_shape() { link_ask shape "$@" >/dev/null; }
link_count() { link_ask count; }
