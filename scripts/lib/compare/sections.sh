# shellcheck shell=bash
# What scripts/compare measures, and the targets. ACROSS puts the two ranks on two hosts.
# shellcheck disable=SC2034,SC2153 # shared with scripts/compare

ALL_SECTIONS=(on-node off-node loss links sharing encryption
  sweep rma free sleeping threads incast scale collectives mpi halo)
UCX="exec:UCX=ucx-turn"
RXD="udp;ofi_rxd"

section_on_node() {
  heading "Within a host"
  measure on-node 15 -p 'net;shm' -p "$UCX" -p builtin:shm -p builtin:lnx
  table "tagged messages"
  row "8 B latency" "tagged latency@8" median "at most 0.9 of UCX"
  row "8 B latency, 99th percentile" "tagged latency@8" p99
  row "4 KiB latency" "tagged latency@4096" median "at most 0.9 of UCX"
  row "8 B rate" "tagged rate" rate "at least 1.5 of UCX"
  row "1 MiB bandwidth" "tagged bandwidth" bandwidth "at least 1.5 of best"
}

set_mtu() { host_mtu host1 "$1" && host_mtu host2 "$1"; }

section_off_node() {
  local contenders=("${ACROSS[@]}" -p net -p builtin:tcp -p "builtin:$RXD") mtu
  heading "Between hosts, over veth"
  measure off-node 21 "${contenders[@]}" -t latency,rate -s 8 --time 0.03
  table "tagged messages"
  row "8 B latency" "tagged latency" median "at most 0.7 of builtin:tcp"
  row "8 B latency, 99th percentile" "tagged latency" p99
  row "8 B rate" "tagged rate" rate "at least 10 of builtin:tcp"
  measure flush 5 "${contenders[@]}" -t flush --time 0.3
  row "64 of 8 B whose sender leaves" flush median "at most 1000000"
  row "the same, 99th percentile" flush p99 "at most 1000000"
  for mtu in 1500 9000; do
    set_mtu $mtu
    measure off-node-mtu$mtu 11 "${contenders[@]}" -t bandwidth --time 0.1
    row "1 MiB bandwidth, MTU $mtu" "tagged bandwidth" bandwidth "at least 1 of builtin:tcp"
  done
  set_mtu 1500
}

section_loss() {
  local contenders=("${ACROSS[@]}" -p net -p builtin:tcp -p "builtin:$RXD")
  heading "Between hosts, with 1% of the packets lost each way"
  hosts_loss 1 "udp, tcp"
  measure loss-latency 5 "${contenders[@]}" -t latency -s 8 --time 0.3
  table "tagged messages"
  row "8 B mean latency" "tagged latency" mean "at most 0.5 of builtin:$RXD"
  row "8 B latency, 99th percentile" "tagged latency" p99
  # A window of 64 would keep tcp busy for seconds.
  measure loss-bandwidth 5 "${contenders[@]}" -t bandwidth --window 8 --time 0.3
  row "1 MiB bandwidth" "tagged bandwidth" bandwidth "at least 6 of builtin:$RXD"
  hosts_loss 0
}

section_encryption() {
  local mtu
  local -x FI_NET_AUTH_KEY="a key" PATH=$COMPARE_SCRATCH:$PATH
  cc -O2 "$PROJECT_ROOT/scripts/lib/compare/cipher.c" -lsodium -o "$COMPARE_SCRATCH/cipher"
  local contenders=("${ACROSS[@]}" -p "net,FI_NET_ENCRYPT=1" -p net -p "exec:cipher alone=cipher")
  heading "Encryption"
  for mtu in 1500 9000; do
    set_mtu $mtu
    measure encryption-mtu$mtu 11 "${contenders[@]}" -t bandwidth --time 0.1
    ((mtu != 1500)) || table "between hosts"
    row "1 MiB bandwidth, MTU $mtu" "tagged bandwidth" bandwidth "at least 0.5 of worst"
  done
  set_mtu 1500
}

section_sweep() {
  local options=(-t "latency,bandwidth" -s 1:16M --time 0.015)
  heading "Every size, within a host"
  # Without this, UCX needs half a second to start. Its shared-memory transports do not use it.
  UCX_MEM_EVENTS=no measure sweep-on-node 5 "${options[@]}" -p 'net;shm' -p "$UCX" -p builtin:shm
  sweep 0.05
  heading "Every size, between hosts"
  measure sweep-off-node 5 "${options[@]}" "${ACROSS[@]}" -p net -p builtin:tcp
  sweep 0.1
}

section_rma() {
  local options=(-t "latency,bandwidth" --time 0.01) operation sizes
  for operation in write read fetch-add; do
    sizes=1:16M
    [[ $operation != fetch-add ]] || sizes=8:4K # the most that libfabric's shm takes
    heading "RMA and atomics: $operation"
    measure "$operation-on-node" 5 "${options[@]}" -o $operation -s $sizes -p 'net;shm' -p builtin:shm
    sweep 0.05
    measure "$operation-off-node" 5 "${options[@]}" -o $operation -s $sizes "${ACROSS[@]}" \
      -p net -p builtin:tcp
    sweep 0.1
  done
}

section_free() {
  local options=(-t latency -s 8 --time 0.02)
  heading "What the second path costs while it is idle"
  measure free-on-node 41 "${options[@]}" -p 'net;shm,idle=remote' -p shm
  table "within a host"
  row "8 B latency" "tagged latency" median "at most 1.05 of shm"
  measure free-off-node 41 "${options[@]}" "${ACROSS[@]}" -p 'net;shm,idle=local' -p net
  table "between hosts"
  row "8 B latency" "tagged latency" median "at most 1.05 of net"
}

section_sleeping() {
  heading "Blocking in fi_cq_sread"
  measure sleeping 9 -t sleeping -p 'net;shm' -p net -p builtin:tcp
  table "within a host"
  row "8 B latency" "tagged sleeping" median "at most 1 of builtin:tcp"
  row "8 B latency, 99th percentile" "tagged sleeping" p99
  row "use of a core" "tagged sleeping" cpu
}

section_threads() {
  heading "Threads, each sending 8 B to itself"
  measure threads 9 -t threads -p 'net;shm' -p shm -p net -p builtin:shm -p builtin:tcp
  table "rate of the process"
  row "one thread" threads one_thread
  row "two threads on one endpoint" threads shared_endpoint
  row "two threads, an endpoint each" threads endpoint_each
  row "two threads, a context each" threads context_each
  row "two contexts against one thread" threads context_gain "at least 1.8"
}

section_incast() {
  heading "32 senders into one receiver"
  measure incast 9 -t incast --time 0.3 "${ACROSS[@]}" -p net -p builtin:tcp -p "builtin:$RXD"
  table "64 KiB messages"
  row "goodput of one sender" incast one_sender
  row "goodput of all" incast goodput
  row "share that is kept" incast kept "at least 80"
  row "Jain's fairness index" incast fairness "at least 0.9"
  row "slowest sender against the mean" incast slowest
}

section_scale() {
  heading "Scale"
  measure addresses 1 -t addresses -p 'net;shm' -p net
  table "1,000,000 addresses"
  row "memory for each" addresses resident_each "at most 64"
  measure idle-peers 1 -t idle-peers "${ACROSS[@]}" -p 'net;shm' -p builtin:tcp
  table "256 idle network peers"
  row "heap for each" idle-peers heap_each "at most 2048"
  idle_peer_rows
  measure idle-local-peers 1 -t idle-peers -p 'net;shm'
  table "256 idle local peers, in one process"
  idle_peer_rows
  measure all-to-all 1 -t all-to-all -p 'net;shm' --timeout 120
  table "256 unprivileged processes, all-to-all"
  row "own shared memory, at most" all-to-all own_shm "at most 2048"
  row "all shared memory, for each process" all-to-all mean_shm "at most 2048"
  row "descriptors, at most" all-to-all fds "at most 1024"
  row "peers that took the NIC, at most" all-to-all net_peers
  row "time" all-to-all time
}

idle_peer_rows() {
  row "descriptors with one peer" idle-peers fds_one
  row "descriptors with all" idle-peers fds_all
  row "empty poll with one peer" idle-peers poll_one
  row "empty poll with all" idle-peers poll_all
}

section_collectives() {
  local rxm="builtin:tcp;ofi_rxm"
  heading "Collectives"
  measure collectives-on-node 9 -t barrier,allreduce -p 'net;shm' -p "$rxm"
  table "two ranks within a host"
  row barrier barrier median "at most 0.1 of $rxm"
  row "8 B allreduce" allreduce median "at most 0.1 of $rxm"
  measure collectives-off-node 9 -t barrier,allreduce "${ACROSS[@]}" -p 'net;shm' -p "$rxm"
  table "two ranks on two hosts"
  row barrier barrier median "at most 0.769 of $rxm"
  row "8 B allreduce" allreduce median "at most 0.769 of $rxm"
  measure link-bytes 3 -t link-bytes "${ACROSS[@]}" -p 'net;shm' -p net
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
    measure $mpi 7 -t latency -s 8,4K,1M \
      -p "exec:net;shm=mpi-turn pingpong $mpi netshm 1 2" -p "exec:own=mpi-turn pingpong $mpi own 1 2"
    rm "$COMPARE_SCRATCH/pingpong-$mpi"
    table $mpi
    row "8 B latency" "tagged latency@8" median "at most 1 of own"
    row "4 KiB latency" "tagged latency@4096" median "at most 1 of own"
    row "1 MiB latency" "tagged latency@1048576" median "at most 1 of own"
  done
}

# halo_row MPI HOSTS RANKS BOUND
halo_row() {
  measure "halo-$1-$2-$3" 7 -t latency -s 8 --time 0.1 \
    -p "exec:net;shm=mpi-turn halo $1 netshm $2 $3" -p "exec:own=mpi-turn halo $1 own $2 $3"
  [[ $3 != 2 ]] || table "$1"
  row "$3 ranks on $2 of 2 hosts" "tagged latency" step "at most $4 of own"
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
