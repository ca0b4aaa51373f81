# shellcheck shell=bash
# What scripts/compare measures, and the targets. ACROSS puts the two ranks on two hosts.
# shellcheck disable=SC2034,SC2153,SC2154 # shared with scripts/compare

ALL_SECTIONS=(programs patterns local-patterns on-node mapped busy crowd off-node protocols loss
  links sharing rails encryption sweep rma sleeping threads incast scale collectives mpi halo)
NETSHM="net;shm,label=netshm"
NET="net,label=netshm"
UCX="ucx,label=UCX"
SHM="builtin:shm,label=libfabric's shm"
RXD="udp;ofi_rxd"
declare -A MPI_NAMES=([mpich]=MPICH [openmpi5]="Open MPI" [openmpi4]="Open MPI 4.1")

section_on_node() {
  local pair=(--time 0.02 -p "$NETSHM" -p "$UCX")
  heading "Within a host"
  measure_near_and_far on-node 45 "${pair[@]}" -p "$SHM" -p "builtin:lnx,label=lnx"
  table "tagged messages"
  near_and_far "8 B latency" "tagged latency@8" mean "at most 0.95 of UCX"
  row "8 B latency, 99th percentile" "tagged latency@8" p99 "of UCX"
  near_and_far "4 KiB latency" "tagged latency@4096" mean "at most 0.75 of UCX"
  near_and_far "8 B rate" "tagged rate" rate "at least 1.7 of UCX"
  near_and_far "1 MiB bandwidth" "tagged bandwidth" bandwidth "at least 1.8 of UCX"

  measure_near_and_far on-node-streams 21 "${pair[@]}" -t bandwidth -s 64,256,4K,16K,64K
  table "streams"
  near_and_far "64 B rate" "tagged bandwidth@64" rate "at least 1.2 of UCX"
  near_and_far "256 B rate" "tagged bandwidth@256" rate "at least 1.4 of UCX"
  near_and_far "4 KiB bandwidth" "tagged bandwidth@4096" bandwidth "at least 1.3 of UCX"
  near_and_far "16 KiB bandwidth" "tagged bandwidth@16384" bandwidth "at least 2 of UCX"
  near_and_far "64 KiB bandwidth" "tagged bandwidth@65536" bandwidth "at least 1.2 of UCX"
  measure_near_and_far on-node-more 45 --time 0.02 -t rate -p "$NETSHM,more" -p "$UCX"
  near_and_far "8 B rate with FI_MORE" "tagged rate" rate "at least 1.5 of UCX"

  measure_near_and_far on-node-mpi 45 --time 0.02 -t latency,rate -s 8 -p "$NETSHM,mpi" -p "$UCX"
  table "posted as an MPI does"
  near_and_far "8 B latency" "tagged latency" mean "at most 0.95 of UCX"
  near_and_far "8 B rate" "tagged rate" rate "at least 1.7 of UCX"

  measure_near_and_far on-node-touched 21 --time 0.02 -t latency,exchange -s 64K,1M \
    -p "$NETSHM,touch" -p "$UCX,touch"
  table "payloads that are written and read"
  near_and_far "64 KiB latency" "tagged latency@65536" mean "at most 0.5 of UCX"
  near_and_far "64 KiB exchange" "tagged exchange@65536" mean "at most 0.55 of UCX"
  near_and_far "1 MiB latency" "tagged latency@1048576" mean "at most 0.6 of UCX"
  near_and_far "1 MiB exchange" "tagged exchange@1048576" mean "at most 1 of UCX"
  results=$out/on-node.json markdown handoff_line
}

section_mapped() {
  local contenders=(-t latency --time 0.02 -p "$NETSHM,memory=shared" -p "$UCX,memory=shared"
    -p "net;shm,label=netshm on private memory")
  heading "RMA and atomics on shareable memory"
  measure_near_and_far mapped 45 "${contenders[@]}" -o write,read,fetch-add -s 8
  table "until it is complete"
  near_and_far "8 B write" "write latency" mean "at most 1 of UCX"
  near_and_far "8 B read" "read latency" mean "of UCX"
  near_and_far "8 B fetch-add" "fetch-add latency" mean "at most 1 of UCX"
  markdown '[.results[] | select(.contender == "netshm") | metric("mean").value]
    | (.[1] / .[0])? // null | target_line("8 B read against the write"; "at most 1")'
  measure_near_and_far mapped-large 45 "${contenders[@]}" -o write -s 64K
  near_and_far "64 KiB write" "write latency" mean "at most 0.4 of UCX"
}

section_busy() {
  local options=(-t latency -s 8 --time 0.02) alone="net;shm,label=silence"
  heading "Both paths busy"
  measure_near_and_far busy-on-node 90 "${options[@]}" -p "net;shm,busy=remote,label=traffic" -p "$alone" \
    -p "shm,label=no such path"
  table "8 B latency; the other path has"
  near_and_far "within a host" "tagged latency" mean "at most 1.2 of silence"
  measure_near_and_far busy-off-node 45 "${options[@]}" "${ACROSS[@]}" -p "net;shm,busy=local,label=traffic" \
    -p "$alone" -p "net,label=no such path"
  near_and_far "between hosts" "tagged latency" mean "at most 1.25 of silence"
}

section_crowd() {
  local contenders=(--time 0.02 -p "net;shm,mpi,crowd=256,label=the 257th"
    -p "net;shm,mpi,label=the first")
  heading "Many neighbours"
  measure_near_and_far crowd 45 "${contenders[@]}" -t rate -s 8,256
  table "to a local peer that is"
  near_and_far "8 B rate" "tagged rate@8" rate "at least 0.87 of the first"
  near_and_far "256 B rate" "tagged rate@256" rate "at least 0.87 of the first"
  measure_near_and_far crowd-busy 45 --time 0.02 -t latency,rate -s 8 \
    -p "net;shm,mpi,busy=local,label=two senders" -p "net;shm,mpi,label=one"
  table "beside another sender"
  near_and_far "8 B latency" "tagged latency" mean "at most 1.15 of one"
  near_and_far "8 B rate" "tagged rate" rate "at least 0.87 of one"
}

set_mtu() { host_mtu host1 "$1" && host_mtu host2 "$1"; }

# baseline_target CAPTION POINT METRIC BOUND: a target without a row.
baseline_target() {
  [[ -z $baseline ]] || row "$1" "$2" "$3" "$4 of baseline" | grep '^target: '
}

section_off_node() {
  local contenders=("${ACROSS[@]}" -p "$NET" -p tcp)
  heading "Between hosts, over veth"
  measure_near_and_far off-node 30 "${contenders[@]}" -t latency -s 8,64K --time 0.03
  table "tagged messages"
  near_and_far "8 B latency" "tagged latency@8" mean "at most 0.8 of tcp"
  row "8 B latency, 99th percentile" "tagged latency@8" p99 "of tcp"
  near_and_far "64 KiB latency" "tagged latency@65536" mean "at most 0.95 of tcp"
  measure_near_and_far off-node-exchange 30 "${ACROSS[@]}" -p "$NET,mpi,touch,offset=2112" \
    -p tcp,mpi,touch,label=tcp -t exchange -s 16K --time 0.03
  near_and_far "16 KiB exchange" "tagged exchange" mean "at most 0.8 of tcp"
  measure off-node-computing 9 "${contenders[@]}" -t computing -s 12K,128K
  row "12 KiB send to a rank that computes" "tagged computing@12288" median "at most 1.2 of tcp"
  row "128 KiB send to a rank that computes" "tagged computing@131072" median "at most 1.2 of tcp"
  measure_near_and_far off-node-rate 30 "${contenders[@]}" -t rate --time 0.03
  near_and_far "8 B rate" "tagged rate" rate "at least 13 of tcp"
  measure_near_and_far off-node-bandwidth 21 "${contenders[@]}" -t bandwidth --window 16
  near_and_far "1 MiB bandwidth" "tagged bandwidth" bandwidth "at least 1.1 of tcp"
  measure flush 5 "${contenders[@]}" -t flush --time 0.3
  row "64 of 8 B whose sender then computes" flush median "of tcp"
  row "the same, 99th percentile" flush p99 "of tcp"
  [[ -z $baseline ]] || off_node_against_baseline
}

# Without tcp, so that both builds have processes of their own, and run without a pause.
off_node_against_baseline() {
  with_baseline net
  local contenders=("${ACROSS[@]}" -p "$NET" "${BASELINE[@]}" --time 0.02)
  measure off-node-baseline 45 "${contenders[@]}" -t latency,rate -s 8
  baseline_target "8 B latency" "tagged latency" median "at most 1.1"
  baseline_target "8 B rate" "tagged rate" rate "at least 0.9"
  measure off-node-baseline-bandwidth 45 "${contenders[@]}" -t bandwidth --window 16
  baseline_target "1 MiB bandwidth" "tagged bandwidth" bandwidth "at least 0.9"
}

# One stall of tcp outlasts a round, so each of these has processes of its own.
section_protocols() {
  local contenders=("${ACROSS[@]}" -p "$NET" -p "net,FI_NET_TCP=no,label=netshm without TCP" -p tcp)
  local link caption bound kib mtu host
  heading "UDP and TCP"
  for link in clean unsegmented; do
    set_link $link
    caption="" bound=1.15
    [[ $link == clean ]] || caption=", no UDP offload" bound=1.2
    measure protocols-$link 21 "${contenders[@]}" -t latency -s 16K:4M --time 0.02
    [[ $link != clean ]] || table "tagged messages"
    for kib in 16 32 64 128 256 512 1024 2048 4096; do
      row "$( ((kib < 1024)) && echo "$kib KiB" || echo "$((kib / 1024)) MiB") latency$caption" \
        "tagged latency@$((kib * 1024))" median "at most $bound of tcp"
    done
    for mtu in 1500 9000; do
      set_mtu $mtu
      measure protocols-$link-mtu$mtu 21 "${contenders[@]}" -t bandwidth --window 16
      row "1 MiB bandwidth, MTU $mtu$caption" "tagged bandwidth" bandwidth "at least 1.1 of tcp"
    done
    set_mtu 1500
  done
  set_link clean

  for host in "${HOSTS[@]}"; do
    on "$host" nft 'table inet udp_dropped { chain c { type filter hook input priority 0; meta l4proto udp drop; }; }'
  done
  measure protocols-dropped 21 "${ACROSS[@]}" -p "$NET" -p tcp -t latency,bandwidth -s 8,1M --window 16
  table "where UDP is dropped"
  row "8 B latency" "tagged latency@8" mean "at most 1.15 of tcp"
  row "1 MiB bandwidth" "tagged bandwidth@1048576" bandwidth "of tcp"
  set_link clean
}

section_loss() {
  with_baseline net
  local contenders=("${ACROSS[@]}" -p "$NET" -p "builtin:tcp,label=tcp"
    -p "$RXD,FI_UDP_IFACE=eth0,label=$RXD" "${BASELINE[@]}")
  heading "Between hosts, with 1% of the packets lost each way"
  hosts_loss 1 "udp, tcp"
  measure loss-latency 5 "${contenders[@]}" -t latency -s 8 --time 0.3
  table "tagged messages"
  row "8 B mean latency" "tagged latency" mean "at most 0.5 of $RXD"
  row "8 B latency, 99th percentile" "tagged latency" p99 "of $RXD"
  baseline_target "8 B mean latency" "tagged latency" mean "at most 1.1"
  # A window of 64 would keep tcp busy for seconds.
  measure loss-bandwidth 5 "${contenders[@]}" -t bandwidth --window 8 --time 0.3
  row "1 MiB bandwidth" "tagged bandwidth" bandwidth "at least 6 of $RXD"
  baseline_target "1 MiB bandwidth" "tagged bandwidth" bandwidth "at least 0.9"
  hosts_loss 0
}

section_encryption() {
  local mtu
  local -x FI_NET_AUTH_KEY="a key" PATH=$COMPARE_SCRATCH:$PATH
  cc -O2 "$PROJECT_ROOT/scripts/lib/compare/cipher.c" -lsodium -o "$COMPARE_SCRATCH/cipher"
  local contenders=("${ACROSS[@]}" -p "net,FI_NET_ENCRYPT=1,label=encrypted" -p "net,label=plain"
    -p "exec:the cipher alone=cipher")
  heading "Encryption"
  for mtu in 1500 9000; do
    set_mtu $mtu
    measure encryption-mtu$mtu 11 "${contenders[@]}" -t bandwidth --time 0.1
    ((mtu != 1500)) || table "between hosts"
    row "1 MiB bandwidth, MTU $mtu" "tagged bandwidth" bandwidth "at least 0.5 of worst"
  done
  set_mtu 1500
}

# plots NAME...: a row of plots, each within a host and between hosts.
plots() {
  local name
  printf '\n| within a host | between hosts |\n| --- | --- |\n'
  for name; do
    echo "| ![$name within a host]($name-on-node.svg) | ![$name between hosts]($name-off-node.svg) |"
  done
  printf '\n| test | sizes at which another contender is over 5%% ahead, with the ratio |\n'
  echo "| --- | --- |"
}

section_sweep() {
  local options=(-t "latency,bandwidth" -s "$(full_or_brief 1:16M 4:16M:4)" --time 0.008)
  heading "Every size"
  plots sweep
  measure sweep-on-node 15 "${options[@]}" -p "$NETSHM" -p "$UCX" -p "$SHM"
  sweep_rows "within a host"
  measure sweep-off-node 9 "${options[@]}" "${ACROSS[@]}" -p "$NET" -p tcp
  sweep_rows "between hosts"
}

section_rma() {
  local options=(-t "latency,bandwidth" --time 0.005) operation sizes
  heading "RMA and atomics on private memory"
  plots write read fetch-add
  for operation in write read fetch-add; do
    sizes=$(full_or_brief 1:16M 4:4M:4)
    [[ $operation != fetch-add ]] || sizes=8:4K # the most that libfabric's shm takes
    measure "$operation-on-node" 9 "${options[@]}" -o $operation -s "$sizes" -p "$NETSHM" -p "$SHM"
    sweep_rows "within a host"
    measure "$operation-off-node" 5 "${options[@]}" -o $operation -s "$sizes" "${ACROSS[@]}" \
      -p "$NET" -p tcp
    sweep_rows "between hosts"
  done
}

section_sleeping() {
  heading "Blocking in fi_cq_sread"
  measure sleeping 15 -t sleeping -p "$NETSHM" -p "net,label=netshm over loopback" -p tcp
  table "within a host"
  row "8 B latency" "tagged sleeping" median "at most 0.1 of tcp"
  row "8 B latency, 99th percentile" "tagged sleeping" p99 "of tcp"
  row "use of a core" "tagged sleeping" cpu
  cores=${cores%,*},${cores%,*} measure sleeping-one-core 15 -t sleeping -p "$NETSHM" \
    -p "net,label=netshm over loopback" -p tcp
  row "8 B latency, both ranks on one core" "tagged sleeping" mean "of tcp"
}

section_threads() {
  heading "Threads, each sending 8 B to itself"
  measure threads 15 -t threads --time 0.03 -p "$NETSHM" -p "net,label=netshm over loopback" \
    -p "$SHM" -p tcp
  table "rate of the process"
  row "one thread" threads one_thread "of best"
  row "two threads on one endpoint" threads shared_endpoint "of best"
  row "two threads, an endpoint each" threads endpoint_each "of best"
  row "two threads, a context each" threads context_each
  row "two on one endpoint, against one thread" threads shared_gain "at least 0.8"
  row "two contexts, against one thread" threads context_gain "at least 1.8"
}

section_incast() {
  with_baseline net
  heading "32 senders into one receiver"
  measure incast 9 -t incast --time 0.3 "${ACROSS[@]}" -p "$NET" -p tcp "${BASELINE[@]}"
  table "64 KiB messages"
  row "goodput of one sender" incast one_sender "of tcp"
  row "goodput of all" incast goodput "of tcp"
  row "share that is kept" incast kept "at least 80"
  row "Jain's fairness index" incast fairness "at least 0.9"
  row "slowest sender against the mean" incast slowest
  baseline_target "goodput of all" incast goodput "at least 0.9"
}

section_scale() {
  with_baseline "net;shm"
  heading "Scale"
  measure idle-peers 1 -t idle-peers "${ACROSS[@]}" -p "$NETSHM" -p tcp
  table "256 idle network peers"
  row "heap for each" idle-peers heap_each "at most 2048"
  idle_peer_rows
  measure idle-local-peers 1 -t idle-peers -p "$NETSHM"
  table "256 idle local peers, in one process"
  idle_peer_rows
  measure addresses 1 -t addresses -p "$NETSHM"
  table "1,000,000 addresses"
  row "memory for each" addresses resident_each "at most 64"
  measure all-to-all 1 -t all-to-all -p "$NETSHM" "${BASELINE[@]}" --timeout 120
  table "256 unprivileged processes, all-to-all"
  row "from first contact to the last message" all-to-all time "${baseline:+at most 0.333 of baseline}"
  row "own shared memory, at most" all-to-all own_shm "at most 2048"
  row "all shared memory, for each process" all-to-all mean_shm "at most 2048"
  row "descriptors, at most" all-to-all fds "at most 1024"
  row "peers that took the NIC, at most" all-to-all net_peers
  measure growth 1 -t scale -p "$NETSHM" -p "net,label=without shared memory"
  table "ten times as many, within a host"
  row "polled round trip" scale polling_alone
  growth_rows "the same beside N idle endpoints" polling 127 1,270
  row "round trip in fi_cq_sread" scale sleeping_alone
  growth_rows "the same beside N idle endpoints" sleeping 127 1,270
  growth_rows "a first call, among N peers" peer 127 1,270
  growth_rows "asleep, with a receive from N peers" peers_asleep 127 1,270
  growth_rows "a call, among N clients that die" dead_client 1,270 12,700
  growth_rows "asleep after those N" dead_clients_asleep 1,270 12,700
  growth_rows "one of N endpoints" endpoint 127 1,270
  growth_rows "one of N regions" region 12,700 127,000
  growth_rows "one of N counters" counter 1,270 12,700
  growth_rows "a poll of a set of N" poll_set 127 1,270
  growth_rows "one of N triggers" trigger 1,270 12,700
  growth_rows "one of N groups" group 1,270 12,700
}

# growth_rows CAPTION METRIC FEW MANY: the numbers take the place of the caption's N.
growth_rows() {
  row "${1/N/$3}" scale "$2"
  row "${1/N/$4}" scale "$2_x10"
}

idle_peer_rows() {
  row "descriptors with one peer" idle-peers fds_one
  row "descriptors with all" idle-peers fds_all
  row "empty poll with one peer" idle-peers poll_one
  row "empty poll with all" idle-peers poll_all
}

section_collectives() {
  local rxm="tcp;ofi_rxm"
  local contenders=(-t "barrier,allreduce" --time 0.02 -p "$NETSHM" -p "$rxm")
  heading "Collectives"
  measure collectives-on-node 21 "${contenders[@]}"
  table "two ranks"
  row "barrier within a host" barrier median "at most 0.1 of $rxm"
  row "8 B allreduce within a host" allreduce median "at most 0.1 of $rxm"
  measure collectives-off-node 21 "${contenders[@]}" "${ACROSS[@]}"
  row "barrier between hosts" barrier median "at most 0.769 of $rxm"
  row "8 B allreduce between hosts" allreduce median "at most 0.769 of $rxm"
  measure link-bytes 3 -t link-bytes "${ACROSS[@]}" -p "$NETSHM" -p "net,label=without shared memory"
  table "1 MiB allreduce, two hosts of four ranks"
  row "on the link, one way" link-bytes sent "at most 1.1"
  row "on the link, the other way" link-bytes received "at most 1.1"
}

section_mpi() {
  local mpi
  heading "MPI ping-pong within a host"
  for mpi in mpich openmpi5; do
    mpi_compile $mpi -O2 -o "$COMPARE_SCRATCH/pingpong-$mpi" \
      "$PROJECT_ROOT/scripts/lib/compare/pingpong.c"
    measure $mpi 7 -t latency -s 8,4K,1M -p "exec:netshm=mpi-turn pingpong $mpi netshm 1 2" \
      -p "exec:its own=mpi-turn pingpong $mpi own 1 2"
    rm "$COMPARE_SCRATCH/pingpong-$mpi"
    [[ $mpi != mpich ]] || table "latency"
    row "${MPI_NAMES[$mpi]}, 8 B" "tagged latency@8" median "at most 1 of its own"
    row "${MPI_NAMES[$mpi]}, 4 KiB" "tagged latency@4096" median "at most 1 of its own"
    row "${MPI_NAMES[$mpi]}, 1 MiB" "tagged latency@1048576" median "at most 1 of its own"
  done
}

# halo_row MPI HOSTS RANKS BOUND
halo_row() {
  measure "halo-$1-$2-$3" 7 -t latency -s 8 --time 0.1 \
    -p "exec:netshm=mpi-turn halo $1 netshm $2 $3" -p "exec:its own=mpi-turn halo $1 own $2 $3"
  [[ $1 != mpich ]] || table "one step"
  row "${MPI_NAMES[$1]}, $3 ranks on $2 of 2 hosts" "tagged latency" step "at most $4 of its own"
}

section_halo() {
  local mpi hosts ranks
  heading "A halo exchange on two cores"
  for mpi in mpich openmpi5; do
    mpi_compile $mpi -O2 -o "$COMPARE_SCRATCH/halo-$mpi" "$PROJECT_ROOT/scripts/lib/compare/halo.c"
  done
  halo_row mpich 1 2 1.2
  halo_row openmpi5 1 2 1.05
  for hosts in 1 2; do
    for ranks in 4 8; do halo_row openmpi5 $hosts $ranks 1.5; done
  done
  rm "$COMPARE_SCRATCH"/halo-{mpich,openmpi5}
}
