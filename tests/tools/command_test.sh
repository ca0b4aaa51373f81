#!/bin/bash
# Uses the netshm command as a user would, cut off from the machine's network. It checks what is
# printed and the exit codes, and never a speed.
# Usage: command_test.sh BUILD CASE
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
# shellcheck source=scripts/lib/mpi.sh
source "$root/scripts/lib/mpi.sh"
hosts_isolate "$@"
build=$(realpath "$1")
PATH=$build/bin:$PATH
unset FI_PROVIDER FI_PROVIDER_PATH
export XDG_CONFIG_HOME=$HOSTS_DIR/config
cd "$HOSTS_DIR"

BRIEF=(--rounds 1 --time 0.002 --window 8 --quiet)
ENTRIES=(-p 'net;shm' -p net -p shm)

fail() {
  printf 'FAILED: %s\nafter: %s\n' "$1" "$last"
  cat out err
  exit 1
}

# exits CODE COMMAND...: runs it, and keeps its output for the checks below.
exits() {
  local status=0
  last=${*:2}
  "${@:2}" >out 2>err || status=$?
  ((status == $1)) || fail "the exit code is $status, not $1"
}
prints() { grep -qE -- "$1" out || fail "nothing printed matches: $1"; }
complains() { grep -qE -- "$1" err || fail "no complaint matches: $1"; }
holds() { jq -e "$1" out >/dev/null || fail "untrue: $1"; }
measures() {
  exits 0 netshm bench "${BRIEF[@]}" --format json "$@"
  holds '.results | length > 0 and all(.status == "ok")'
}

# A copy of the command that has no plugins beside it.
without_plugins() {
  mkdir -p lone/bin
  cp "$build/bin/netshm" lone/bin
  lone/bin/netshm "$@"
}

test_usage() {
  for command in bench compare doctor run top dump; do
    exits 0 netshm $command --help
    prints "Usage: netshm $command"
  done
  exits 2 netshm
  while read -r culprit arguments; do
    # shellcheck disable=SC2086 # a list of arguments
    exits 2 netshm $arguments
    complains "$culprit"
  done <<END
4X       bench --sizes 4X
latencey bench --test latencey
wirte    bench --op wirte
rounds   bench --rounds 0
verify   bench --test threads --verify
idle     bench --test barrier -p net,idle=local
busy     bench --test threads -p net,busy=local
crowd    bench -p shm,crowd=many
tagged   bench -p shm,more --op write
only     bench -p ucx,crowd=1
tagged   bench -p net,mpi --op read
offset   bench -p net,offset=4096
pattern  compare --figure ( true
VALUE    compare --without FI_PROVIDER true
rounds   compare --rounds 0 true
nowhere  bench --netns nowhere
99999    bench --cores 99999
absent   bench --json absent/results.json
absent   bench --from absent.json
OFLOAD   bench -p net,FI_NET_OFLOAD=0
builtin  bench -p builtin:shm,FI_NET_OFFLOAD=0
lam      doctor --for lam
PORT     doctor --connect host2
udp      run --as udp true
COMMAND  run
PID      dump
END
  FI_NET_OFLOAD=0 exits 2 netshm bench
  complains 'the environment, FI_NET_OFLOAD is not a setting'
  for arguments in 'bench --'{connect,listen,from,json,svg} 'doctor --'{connect,listen,for}; do
    # shellcheck disable=SC2086 # a list of arguments
    exits 2 netshm $arguments ''
    complains "${arguments#* }"
  done
}

test_formats() {
  exits 0 netshm bench "${BRIEF[@]}" -p 'net;shm' -p net -t latency -s 8:32 --json a.json --svg a.svg
  prints '^32 B  net +net +[0-9.]+ +[0-9.]+ +[0-9.]+ +[0-9.]+( |$)'
  cp out table
  exits 0 netshm bench --from a.json --svg b.svg
  cmp out table || fail "stored results are shown differently"
  cmp a.svg b.svg || fail "stored results are drawn differently"
  exits 0 netshm bench --from a.json --format csv
  prints '^latency,tagged,16,net;shm,net;shm,shm,ok,p99,[0-9.]+,ns,$'
  exits 0 jq -r -L "$root/scripts/lib/compare" \
    'include "markdown"; table_row("x"; "tagged latency@8"; "mean"; "at most 0 of net"; null)' a.json
  prints '^\| x \| [0-9.]+ [^ ]+s \| [0-9.]+ [^ ]+s \| [0-9.]+ of net \|$'
  prints '^target: x: [0-9.]+, for at most 0 of net: missed$'
  jq '.version = 99' a.json >future.json
  exits 2 netshm bench --from future.json
  complains 'future.json.*version 99'

  cp a.json kept.json
  exits 2 netshm bench --from a.json --svg ./a.json
  cmp a.json kept.json || fail "the drawing replaced the results"
  exits 2 netshm bench --json new --svg ./new
  # The table is longer than a pipe holds, and nobody reads it.
  jq '.results |= [range(500) as $i | .[]]' a.json >long.json
  netshm bench --from long.json --json saved.json | true || true
  [[ -s saved.json ]] || fail "a closed pipe lost the results"
}

test_transfers() {
  measures "${ENTRIES[@]}" -t rate -o tagged,write,read,fetch-add -s 8,32K --verify
  holds '.results | length == 24 and all(.entry == .contender and .metrics[0].value > 0)'
  holds '.results | all(.path == if .contender == "net" then "net" else "shm" end)'
  measures -t latency -o tagged,write,read,fetch-add -s 8 --verify
  measures -t sleeping -p 'net;shm,idle=remote' -p 'net;shm,idle=local'
  holds '.results | all(.path == "shm")'
  measures -t Latency -o WRITE -s 8 -p NET,fi_net_offload=0,IDLE=Remote -p 'Net;SHM' -p Netshm
  holds '.results | map([.entry, .path]) == [["net", "net"], ["net;shm", "shm"], ["netshm", "shm"]]'
  measures -t latency -s 8 -p builtin:shm
  holds '.results[0] | .entry == "shm" and .path == ""'
}

test_duel() {
  exits 0 netshm run -v -- netshm bench "${BRIEF[@]}" -t rate -p 'net;shm' -p 'net;shm,more'
  complains 'processes on net;shm: 2$'
  measures -t rate --verify -s 8,32K -p 'net;shm,label=Plain' -p 'net;shm,busy=remote' \
    -p shm,crowd=3,memory=shared -p net,more -p net,FI_NET_OFFLOAD=0
  holds '.results[:5] | map(.path) == ["shm", "shm+net", "shm", "net", "net"]'
  holds '.results[:5] | .[0].contender == "Plain" and map(.with_first) == [true, true, true, true, false]'
  measures -t latency -o write,read,fetch-add -s 8,32K --verify -p 'net;shm,memory=shared' -p shm
  if (($(nproc) > 1)); then
    exits 0 netshm bench --rounds 1 --format json -t latency -s 8 -p shm -p 'net;shm'
    holds '[.results[].metrics[0] | [.near.turns, .far.turns]] | .[0] == .[1] and (.[0] | add > 0)'
  fi
  measures -t latency -s 8 --cores "$(grep -oP 'Cpus_allowed_list:\s*\K\d+' /proc/self/status)" \
    -p shm -p net
  holds '.results | all(.metrics[0] | .near == null and .far == null)'
}

test_ucx() {
  netshm bench "${BRIEF[@]}" -t rate -p ucx >out || true
  ! grep -q 'built without' out || cannot_run "UCX's headers are not installed"
  measures -t latency,rate -o tagged,write,read,fetch-add -s 8 -p shm -p ucx -p ucx,memory=shared
  holds '.results | all(.with_first) and (.[1].entry | startswith("ucx-1"))'
  # A size that one contender lacks costs the others nothing.
  exits 0 netshm bench "${BRIEF[@]}" -t latency -o fetch-add -s 16,8 -p shm -p ucx -p net -f json
  holds '.results | map(.status) == ["ok", "unavailable", "ok", "ok", "ok", "ok"]'
  holds '.results[2].with_first'
  exits 3 netshm bench "${BRIEF[@]}" -t sleeping -p ucx
  ! ldd "$build/bin/netshm" | grep libuc || fail "the command depends on UCX"
}

test_publish() {
  # shellcheck source=scripts/lib/compare/publish.sh
  source "$root/scripts/lib/compare/publish.sh"
  mkdir -p results docs/results
  printf '%s\n' before '<!-- compare a -->' old '<!-- end -->' '<!-- compare b -->' kept \
    '<!-- end -->' | tee README.md >docs/results/page.md
  printf '\n## A\n\n![plot](a.svg)\n' >results/a.md
  touch results/a.svg
  exits 0 publish_results results . a b a
  complains 'b: left as it is'
  [[ -e docs/results/a.svg ]] || fail "the plot was not copied"
  cmp README.md docs/results/page.md
  exits 0 paste -sd ' ' README.md
  prints '^before <!-- compare a -->  !\[plot\]\(a.svg\)  <!-- end --> <!-- compare b --> kept <'
  exits 1 publish_results results . b

  printf '%s\n' '| time | two hosts | one host |' '| --- | ---: | ---: |' \
    '| A, 8 atoms, MPICH | **1.4** (1.3–1.5) | 0.5 |' '| A, 64 atoms, MPICH | 0.9 (0.8–1) | failed |' >results/programs.md
  printf '%s\n' '| 8 B rate, near | 3 M/s (2–4) | 6 M/s | **0.5** (0.4–0.6) of tcp |' \
    '| 8 B rate, far | 2 M/s | 1 M/s | 2 of tcp |' >results/off-node.md
  exits 0 write_headlines results programs off-node
  exits 0 cat results/{applications,messages}.md
  prints '^\| A, MPICH \| \*\*1.4\*\* / 0.9 \| 0.5 / failed \|$'
  prints '^\| between hosts, 8 B rate \| near / far \| 3 M/s / 2 M/s \| \*\*0.5\*\* / 2 \| tcp \|$'
}

test_failures() {
  exits 3 netshm bench "${BRIEF[@]}" -t rate -p misspelt -p shm
  prints "misspelt +unavailable: no entry of 'misspelt'"
  prints ' shm +shm +[0-9]'
  exits 3 netshm bench "${BRIEF[@]}" -t rate -p 'net;shm,FI_NET_SHM=0'
  exits 3 netshm bench "${BRIEF[@]}" -t rate -p net,FI_NET_OFFLOAD=of,label=typo
  prints 'unavailable: .*FI_NET_OFFLOAD=of'
  exits 3 without_plugins bench "${BRIEF[@]}" -t rate -p shm
  prints 'builtin:'
  exits 1 netshm bench "${BRIEF[@]}" -t rate --timeout 0.2 -p exec:bad=false \
    -p 'exec:stuck=sleep 60 #' -p 'exec:good=echo rate 2.5 M/s #'
  prints 'bad +failed: the command ended with 1'
  prints 'stuck +failed: no answer in time'
  prints 'good +- +2.500'
  exits 1 netshm bench "${BRIEF[@]}" -t rate --timeout 0.5 \
    -p "exec:wrapper=sh -c 'sleep 60 & echo \$! >job.pid; wait'"
  ! grep -qs '^State:.[RS]' "/proc/$(<job.pid)/status" || fail "the wrapper's job still runs"
}

test_modes() {
  measures -t exchange,computing -s 8,40K -p net,mpi -p net,touch -p tcp,mpi,offset=64 -p shm
  holds '.results | length == 16 and all(.metrics | map(.name) == ["median", "mean", "p99"])'
  measures -t exchange,computing,bandwidth -s 40K -p net,mpi,offset=2112 --verify
  measures -t flush -p net
  holds '.results[0].metrics | map(.name) == ["median", "mean", "p99"]'
  measures -t loaded -s 1K,1M -p net
  holds 'all(.results[]; .metrics | map(.name) == ["median", "mean", "p99", "bandwidth"])'
  measures -t threads
  holds '.results[0].metrics | length == 6 and all(.value > 0)'
  exits 0 netshm bench -t incast -p net --count 3 --rounds 1 --time 0.2 --format json
  holds '.results[0].metrics[] | select(.name == "fairness") | .value >= 0.33 and .value <= 1.01'
  measures -t addresses --count 1000
  measures -t idle-peers -p net --count 8
  holds '.results[0].metrics | map(select(.name | startswith("fds")).value) | .[0] == .[1]'
  measures -t scale --count 20
  holds '.results[0].metrics | map(.name) | contains(["sleeping_x10", "dead_clients_asleep", "group_x10"])'
  measures -t all-to-all --count 4
  holds '.results[0] | .path == "shm" and .metrics[0].value > 0'
}

test_hosts() {
  hosts_up 1500
  local across=(--iface eth0 --netns "/proc/$(<host1.pid)/ns/net,/proc/$(<host2.pid)/ns/net")
  measures "${across[@]}" -t bandwidth -s 100K --verify
  holds '.results[0] | .entry == "net;shm" and .path == "net"'
  measures "${across[@]}" -t latency -s 8 -p 'net;shm,busy=local'
  holds '.results[0].path == "shm+net"'
  exits 3 netshm bench "${BRIEF[@]}" "${across[@]}" -t rate -p ucx

  on host2 netshm bench --listen host2:7000 --iface eth0 2>/dev/null &
  host_await_port host2 7000
  exits 0 on host1 netshm bench "${BRIEF[@]}" --connect host2:7000 --iface eth0 -o write --verify
  prints '1 MiB +net;shm +net '
  exits 1 on host1 netshm bench "${BRIEF[@]}" --connect host2:7001 --iface eth0
  prints 'cannot connect to host2:7001'
}

test_device() {
  export LD_LIBRARY_PATH=$build/fabtests/hmem/driver
  measures -p 'net;shm,memory=cuda' -p net,Memory=CUDA -t rate -o tagged,write,read,fetch-add \
    -s 8,32K --verify
  measures -t device-copy -s 1M
  exits 2 netshm bench -t barrier -p net,memory=cuda
  complains memory=cuda
  exits 0 netshm doctor
  prints "CUDA on netshm's stand-in"
  prints '^ok .*shm,memory=cuda .*arrive over shm'
  exits 0 netshm doctor --for nccl
  prints '^ok +NCCL plugin'
}

test_doctor() {
  exits 0 env FI_SHM_INJECT_SIZE=512 FI_NET_INJET_SIZE=1 FI_NET_AUTH_KEY=0123456789abcdef \
    FI_PROVIDER=tcp netshm doctor
  prints "export FI_PROVIDER_PATH=$build/lib/libfabric"
  prints '^warn .*FI_PROVIDER=tcp hides'
  prints '^warn .*FI_NET_INJET_SIZE is not a setting'
  prints '^ok +entry net;shm .* over shm'
  prints "^net;shm +lo .* 512  the smaller of net's 8192 and shm's 512"
  ! grep -q 0123456789abcdef out || fail "the key was printed"
  prints "^ok +netshm +version $(netshm --version | cut -d ' ' -f 2)$"
  netshm run true 2>/dev/null && chmod 644 "$XDG_CONFIG_HOME/netshm/key"
  exits 0 netshm doctor --for mpich
  prints "^warn +user's key .*chmod 600"
  prints 'its hints bring net;shm on lo'
  prints 'netshm run -- mpiexec'
  prints 'FI_PROVIDER=net'
  FI_NET_INJECT_SIZE=8 exits 1 netshm doctor --for shmem
  prints '^FAIL +OpenSHMEM +refused: tx_attr->inject_size = 16$'
  exits 1 without_plugins doctor
  prints '^FAIL +plugin path'
  mkdir broken && touch broken/lib{net,shm}-fi.so
  FI_PROVIDER_PATH=$PWD/broken exits 1 netshm doctor --for mpich
  prints '^FAIL +plugins .*libnet-fi.so'
  FI_PROVIDER_PATH=$build/lib/libfabric-netshm FI_PROVIDER=net exits 0 netshm doctor
  prints '^warn +selection +FI_PROVIDER=net hides netshm'
  prints 'export FI_PROVIDER=netshm$'
}

# Each client's start-up, transfers and shutdown, over both paths.
test_clients() {
  local client
  for client in mpich mvapich impi openmpi shmem gasnet lci; do
    exits 0 netshm doctor --for $client
    prints 'transfers over shm are verified'
    FI_NET_SHM=0 exits 0 netshm doctor --for $client
    prints 'transfers over net are verified'
  done
  exits 0 netshm doctor --for mercury
  prints '^ok +Mercury shm .* shm on shm'
  prints '^ok +Mercury tcp .* over shm'
  prints 'netshm run --as tcp -- '
  FI_NET_SHM=0 exits 1 netshm doctor --for mercury
  prints '^ok +Mercury tcp .* over net'
  prints '^FAIL +Mercury shm +there is no entry'
  exits 0 netshm doctor --for nccl
  prints 'net;shm on lo, and its transfers over net are verified'
}

test_settings() {
  FI_NET_IFACE=eth7 exits 1 netshm doctor
  prints '^FAIL +interface +FI_NET_IFACE=eth7 leaves no net entry'
  FI_NET_SHM=perhaps exits 1 netshm run --as netshm -- netshm doctor
  prints '^ok +plugin path .* as netshm'
  prints '^ok +selection +FI_PROVIDER=netshm'
  prints '^FAIL +interface +FI_NET_SHM=perhaps leaves'
  FI_SHM_SAR_THRESHOLD=1 FI_SHM_TX_SIZE=64 FI_NET_MAX_SAVED=1 FI_NET_IFACE='l*' exits 0 netshm doctor
  prints "^warn .*FI_SHM_SAR_THRESHOLD is a setting of libfabric's own shm"
  prints "^warn .*FI_NET_MAX_SAVED is (a setting of libfabric's own net|not a setting)"
  prints '^ok +setting +FI_SHM_TX_SIZE=64'
  prints '^ok +setting +FI_NET_IFACE=l'
  exits 2 netshm bench -p shm,FI_SHM_SAR_THRESHOLD=1
  complains "libfabric's own shm"

  hosts_up 1500
  FI_NET_IFACE=eth0 exits 0 on host1 netshm doctor
  prints '^ok +entry net +verified'
  FI_NET_IFACE=eth0 FI_NET_ENCRYPT=yes exits 1 on host1 netshm doctor
  prints '^FAIL +entry net '
}

# visit CODE [VARIABLE=VALUE...]: host1's doctor visits that of host2, which has those settings.
visit() {
  local status=0
  on host2 env "${@:2}" netshm doctor --listen host2:7000 >there 2>&1 &
  host_await_port host2 7000
  exits "$1" on host1 netshm doctor --connect host2:7000
  wait $! || status=$?
  ((status == $1)) || fail "the other side ended with $status: $(cat there)"
}

# host2_takes_no CONDITION ACTION: an nftables rule for what comes to it, which is UDP unless
# PROTOCOLS says otherwise.
host2_takes_no() {
  on host2 nft "flush ruleset; add table inet t; add chain inet t in { type filter hook input priority 0; };" \
    "add rule inet t in meta l4proto ${PROTOCOLS:-udp} $*"
}

test_visit() {
  hosts_up 1500
  echo '127.0.1.1 myself' >>"$HOSTS_DIR/etc-hosts"
  exits 124 timeout 2 netshm doctor --listen myself:7000
  complains '127.0.1.1 here, on loopback'
  FI_NET_AUTH_KEY=0123456789abcdef visit 0
  prints '^ok +versions +protocol [0-9]+ on both'
  prints '^ok +MTU +1500 on both; packets of up to 1500 bytes pass'
  prints '^ok +key +the same on both'
  prints '^ok +reachability'
  prints '^ok +protocols +short messages take UDP, and bulk takes TCP'
  FI_NET_AUTH_KEY=0123456789abcdef visit 1 FI_NET_AUTH_KEY=fedcba9876543210
  prints '^FAIL +key +the keys differ'
  ! grep -E '0123456789|9876543210' out there || fail "a key was printed"
  visit 1 FI_NET_AUTH_KEY=fedcba9876543210
  prints '^FAIL +key +none here, and one is set there'
  visit 1 FI_NET_IFACE=eth7
  prints '^FAIL +other host +it has no net entry'
  visit 1 FI_NET_IFACE=fd77::/64
  prints '^FAIL +interfaces .*FI_SOCKADDR_IN here, and FI_SOCKADDR_IN6 there'

  host_mtu host2 9000
  host2_takes_no meta length 1401-1500 drop
  visit 0
  prints '^warn +MTU +1500 here, and 9000 there; packets of up to 1400 bytes pass'
  host2_takes_no drop
  visit 0
  prints '^warn +protocols +UDP does not pass, so everything takes TCP'
  prints '^ok +reachability'
  PROTOCOLS=tcp host2_takes_no th dport != 7000 reject with tcp reset
  visit 0
  prints '^warn +protocols +TCP does not pass'
  PROTOCOLS='{ udp, tcp }' host2_takes_no th dport != 7000 drop
  visit 1
  prints '^FAIL +reachability'
  prints 'let UDP through'
  host2_takes_no udp dport != 50000-50100 drop
  visit 0 FI_NET_PORT_LOW_RANGE=$'50000\r' FI_NET_PORT_HIGH_RANGE='"50100"'
  prints 'packets of up to 1500 bytes pass'
}

test_compare() {
  # A job that sends over netshm if it can. Its figure counts its runs, and doubles without netshm.
  cat >job <<END
#!/bin/bash
echo "\${FI_PROVIDER:-none} \${MARK:-}" >>runs
[[ -z \${FI_PROVIDER_PATH:-} ]] || netshm bench ${BRIEF[*]} -t rate -p net >/dev/null
echo "took 1 s at first"
printf 'took  %sD+00 s\\r\\n' "\${MARK:-3.0}"
END
  chmod +x job
  FI_PROVIDER=net FI_PROVIDER_PATH=$build/lib/libfabric \
    exits 0 netshm compare -r 2 -f json --figure 'took(.*) s$' --without MARK=6.0 -- ./job
  [[ $(paste -sd/ runs) == "net,shm /none 6.0/none 6.0/net,shm " ]] || fail "the runs were: $(<runs)"
  holds '.figure | .with.rounds == [3, 3] and .without.value == 6 and .ratio.spread == [0.5, 0.5]'
  holds '.net_bytes > 0 and .shm_bytes == 0 and .seconds.with.value > 0 and .version == 1'
  exits 0 netshm compare -r 1 ./job
  prints '^seconds +[0-9.]+ +[0-9.]+ +[0-9.]+$'
  prints 'netshm carried [0-9.]+ .*B over the NIC'

  echo "took 4 s" >input
  exits 0 netshm compare -r 2 -f json --figure 'took (\d) s$' sh -c './job >/dev/null; cat' <input
  holds '.figure | .with.rounds + .without.rounds == [4, 4, 4, 4]'
  exits 2 netshm compare ./job < <(echo piped)
  complains 'is a pipe'

  exits 3 netshm compare true
  complains 'did not use netshm'
  exits 3 netshm compare netshm bench "${BRIEF[@]}" -t addresses --count 10
  exits 1 netshm compare sh -c 'echo last words >&2; exit 7'
  complains 'round 1, with netshm: .* exit code 7'
  complains 'last words'
  exits 1 netshm compare --figure 'absent' ./job
  complains 'no line .* matches'
  exits 1 netshm compare --figure '(took)' ./job
  complains "'took' is not a positive number"
  exits 1 netshm compare --timeout 0.1 sleep 60
  complains 'still running'
  exits 1 netshm compare netshm bench "${BRIEF[@]}" -t rate
  complains 'without netshm: the job used netshm all the same'
}

test_run() {
  exits 7 netshm run --no-shm -- sh -c 'env; exit 7'
  prints '^FI_PROVIDER=net$'
  prints '^FI_NET_SHM=0$'
  prints '^OMPI_MCA_opal_common_ofi_provider_include=net$'
  complains 'no process opened a netshm endpoint'
  prints "^FI_NET_USER_KEY=$(cat "$XDG_CONFIG_HOME/netshm/key")$"
  XDG_CONFIG_HOME=/dev/null exits 0 netshm run env
  prints '^FI_NET_USER_KEY=[0-9a-f]{64}$'
  FI_NET_USER_KEY=mine exits 0 netshm run env
  prints '^FI_NET_USER_KEY=mine$'
  [[ ! -e $(sed -n 's/^FI_NET_MONITOR=\([^,]*\).*/\1/p' out) ]] || fail "a file was left behind"
  # It can take 0.2 s to load.
  LD_DEBUG=files exits 0 netshm run true
  complains 'file=libc.so'
  ! grep libfabric.so err || fail "libfabric was loaded"
  exits 3 netshm run --strict true
  exits 127 netshm run no-such-program
  exits 3 without_plugins run true
  exits 0 netshm run --strict -v -- netshm bench "${BRIEF[@]}" -t rate
  complains 'processes on net;shm: 2'
  exits 0 netshm run -- fi_info -p shm
  prints 'version: 1000'
  for name in netshm tcp; do
    exits 0 netshm run --as $name --strict -v -- netshm bench "${BRIEF[@]}" -t rate -p $name
    complains "^netshm: FI_PROVIDER=$name$"
    complains "processes on $name: 2"
    prints " $name +shm "
  done
  FI_PROVIDER_PATH=$build/lib/libfabric exits 0 without_plugins run --as tcp env
  prints "^FI_PROVIDER_PATH=.*:$build/lib/libfabric-tcp$"

  # shellcheck disable=SC2016 # for the script
  printf '#!/bin/sh\necho "$SLURM_EXPORT_ENV" "$@"\n' >srun && chmod +x srun
  SLURM_EXPORT_ENV=NONE exits 0 netshm run -- ./srun --export=MINE,FI_PROVIDER=shm program
  prints '^FABRIC_IFACE,.*,FI_PROVIDER,FI_PROVIDER_PATH,.* --export=MINE,FI_PROVIDER=shm,.*,FI_NET_MONITOR_KEY,FI_NET_USER_KEY,FI_PROVIDER_PATH,.* program$'
  touch program srun.log && chmod +x program
  exits 0 netshm run -- ./srun -n 4 ./program --export out.csv
  prints ' --export out.csv$'
  exits 0 netshm run -- echo srun.log --export=out.csv
  prints '^srun.log --export=out.csv$'

  # shellcheck disable=SC2016 # for the inner shell
  exits 9 netshm run -- sh -c 'trap "exit 9" TERM; kill $PPID; while :; do sleep 0.01; done'
}

test_report() {
  exits 0 netshm run --report --json report.json -- netshm bench "${BRIEF[@]}" -t sleeping -s 100K
  complains '^netshm: report of 2 ranks on 1 host$'
  complains '^  up to 256 KiB +[1-9]'
  cp report.json out
  holds '.net.bytes == 0 and .shm.bytes > 200000 and .seconds_waited > 0 and .seconds_waited <= .seconds'
  holds '.ranks | length == 2 and all(.rank == null and .pid > 0 and .entry == "net;shm")'

  # A sandbox may have a network of its own.
  exits 0 netshm run --strict -- unshare --net sh -c 'ip link set lo up && "$@"' sh netshm bench "${BRIEF[@]}" -t rate
  exits 0 netshm run --json report.json -- netshm bench "${BRIEF[@]}" -p shm,memory=shared -t latency -o read -s 64K
  jq -e '.shm.bytes >= (.sizes[] | select(.up_to == 65536).messages) * 65536 and .shm.bytes > 1e6' report.json >/dev/null ||
    fail "mapped reads are not counted: $(<report.json)"
  FI_NET_IFACE=absent exits 3 netshm run --strict -- sh -c 'fi_info -p net; true'
  complains '^netshm: process [0-9]+ on .* has no netshm endpoint: FI_NET_IFACE="absent" leaves no'

  exits 4 netshm run --json report.json -- sh -c 'exit 4'
  jq -e '.exit_code == 4 and .ranks == []' report.json >/dev/null || fail "no report of a failed job"
  exits 2 netshm run --json absent/report.json -- touch started
  [[ ! -e started ]] || fail "the job ran, though its report cannot be stored"
  FI_NET_MONITOR=no exits 2 netshm run --report true
  FI_NET_MONITOR=no exits 0 netshm run -- netshm bench "${BRIEF[@]}" -t rate
  [[ ! -s err ]] || fail "it has heard something"

  # More processes than `ulimit -n`, which the job must keep.
  (
    ulimit -Sn 14
    # shellcheck disable=SC2016 # for the inner shell
    exits 0 netshm run --json report.json -- bash -c 'ulimit -n; ulimit -Sn hard; "$@"' bash \
      netshm bench -t all-to-all --count 16 --rounds 1 --quiet
  )
  prints '^14$'
  jq -e '.ranks | length == 16' report.json >/dev/null || fail "not all were heard: $(<report.json)"
}

# Intel's libfabric reads only the first folder on FI_PROVIDER_PATH.
test_intel() {
  mpi_require impi
  local advice
  eval "$(mpi_set_up impi)"
  exits 0 netshm doctor --for impi
  prints "^ok +libfabric .* Intel MPI's own"
  prints '^ok +Intel MPI +its hints bring netshm .* over shm are verified'
  advice=$(grep -o 'export FI_PROVIDER_PATH=[^ ]*' out) || fail "there is no advice"
  eval "$advice"
  FI_PROVIDER=netshm exits 0 fi_info
  prints 'provider: netshm'
  FI_PROVIDER=netshm exits 0 netshm doctor
  prints '^ok +plugin path'
  prints '^ok +selection'
  prints '^ok +entry netshm .* over shm'
  FI_PROVIDER_PATH=$build/lib/libfabric FI_PROVIDER=net exits 0 netshm doctor --for impi
  prints "^warn +selection .* Intel's libfabric has no net;shm"
}

# await_top COUNT PATTERN: waits up to 10 s for so many such lines in the totals.
await_top() {
  local tries
  for ((tries = 0; tries < 200; tries++)); do
    (($(netshm top --totals | grep -cE "$2") < $1)) || break
    sleep 0.05
  done
}

test_inspect() {
  exits 3 netshm top --totals
  exits 3 netshm dump $$
  complains 'no enabled netshm endpoint'
  exits 3 netshm dump 999999
  complains 'there is no process'

  exits 0 netshm top --format prometheus
  ! grep -v '^#' out || fail "there are samples without a job"

  PMI_RANK=5 netshm bench -t sleeping --time 60 --quiet &
  local pid
  await_top 2 '^  shm +1 +[0-9]{2}'
  exits 0 netshm top --screens 1 --interval 0.3
  prints '^  shm +1 +[1-9]'
  prints '^  net +0 +0 '
  prints " rank 5 on $(hostname) "
  pid=$(awk '$3 == "net;shm" { print $1; exit }' out)
  cp out screen
  exits 0 netshm top -f prometheus
  prints '^# TYPE netshm_sent_bytes_total counter$'
  prints "^netshm_sent_bytes_total\{pid=\"$pid\",command=\"netshm\",host=\"$(hostname)\",rank=\"5\",.*,path=\"shm\"\} [1-9]"
  ! grep -vE '^(# (HELP|TYPE) netshm_.*|netshm_[a-z_]+\{([a-z]+="[^"]*",?)+\} [0-9.e-]+)$' out || fail "not Prometheus's format"
  # With its partner stopped, a rank is stuck with a receive.
  kill -STOP "$(awk '$3 == "net;shm" { pid = $1 } END { print pid }' screen)"
  sleep 0.1
  exits 0 netshm dump "$pid"
  prints 'receive'
  prints " host=$(hostname) rank=5$"
}

test_rails() {
  local rail=0 subnet
  for subnet in 1 2 2; do
    rail=$((rail + 1))
    ip link add rail$rail type veth peer name far$rail
    ip address add "10.79.$subnet.$rail/24" dev rail$rail
    ip link set far$rail up && ip link set rail$rail up
    until [[ $(ip -brief link show rail$rail) == *" UP "* ]]; do sleep 0.02; done
  done
  echo 0 >/proc/sys/net/ipv4/conf/rail3/rp_filter
  echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter
  FI_NET_RAILS='rail*' exits 0 netshm doctor
  prints '^warn +rail +rail3 shares 10.79.2.0/24 with rail2'
  echo 2 >/proc/sys/net/ipv4/conf/all/rp_filter
  FI_NET_RAILS='rail*' exits 0 netshm doctor
  prints '^ok +interface +programs take .*, by FI_NET_RAILS'
  prints '^ok +rail +rail1 \(10.79.1.0/24\)'
  prints '^ok +rail +rail2 '
  prints '^ok +rail +rail3 \(10.79.2.0/24\)'
  FI_NET_RAILS=rail1,absent exits 0 netshm doctor
  prints '^warn +rail .*leaves one rail'
  FI_NET_RAILS=, exits 0 netshm doctor
  ! grep -E '^\w+ +rail ' out || fail "a list without items names rails"
  prints '^net +rail3 '

  FI_NET_RAILS=rail1,rail2 netshm bench -p net --iface rail1 -t sleeping --time 60 --quiet &
  await_top 4 '^    rail[12] +1 '
  exits 0 netshm top --screens 1 --interval 0.3
  prints '^    rail1 +1 +- +[1-9]'
  prints '^    rail2 +1 +- +0 '
  ! grep 'over TCP' out || fail "short messages have taken TCP"

  FI_NET_TCP=yes netshm bench -p net -t sleeping --time 60 --quiet &
  await_top 2 'over TCP'
  exits 0 netshm top --screens 1 --interval 0.3
  prints '^    over TCP +1 \(1 without UDP\) +- +[1-9]'
}

test_demo() {
  exits 0 "$root/scripts/demo" "$build"
  prints '4 MiB +net;shm +shm '
  prints '4 MiB +net +net '
}

"test_$2"
