# shellcheck shell=bash
# Builds and launches a program with any of several MPIs. Source this file, which brings in hosts.sh
# and packages.sh, and then:
#
#   hosts_isolate "$@"
#   hosts_up
#   mpi_compile mpich -O2 -o program program.c
#   mpi_launcher mpich 2 4                  # 2 hosts, 4 ranks
#   mpi_start netshm run -- "${MPI_LAUNCHER[@]}" -n 4 ./program

# shellcheck source=scripts/lib/hosts.sh
source "$(dirname "${BASH_SOURCE[0]}")/hosts.sh"
# shellcheck source=scripts/lib/packages.sh
source "$(dirname "${BASH_SOURCE[0]}")/packages.sh"

MPI_AGENT=$(realpath "$(dirname "${BASH_SOURCE[0]}")")/host-agent

# mpi_prefix MPI: where it is installed. MPI is openmpi4, openmpi5, mpich (5), mpich4, impi (Intel
# MPI), or the path of any other that descends from MPICH, such as MVAPICH.
mpi_prefix() {
  case $1 in
    openmpi4) echo /usr ;;
    openmpi5) echo "$NETSHM_DEPS/openmpi" ;;
    mpich | mpich4 | impi) echo "$NETSHM_DEPS/$1" ;;
    /*) echo "$1" ;;
    *) echo "unknown MPI '$1': choose openmpi4, openmpi5, mpich, mpich4, impi or a path" >&2 && return 2 ;;
  esac
}

is_open_mpi() { [[ $1 == openmpi[45] ]]; }

# mpi_program MPI NAME: the path of its mpicc or mpiexec.
mpi_program() {
  case $1/$2 in
    openmpi4/*) echo "/usr/bin/$2.openmpi" ;;
    impi/mpicc) mpi_program mpich4 mpicc ;; # see mpi_compile
    *) echo "$(mpi_prefix "$1")/bin/$2" ;;
  esac
}

# mpi_require MPI: exits with "cannot run" unless it is installed.
mpi_require() {
  local name
  for name in mpicc mpiexec; do
    [[ -x $(mpi_program "$1" $name) ]] || cannot_run "there is no $(mpi_program "$1" $name)"
  done
}

# mpi_compile MPI COMPILER-ARGUMENTS...
mpi_compile() {
  local lib
  lib=$(mpi_prefix "$1")/lib
  case $1 in
    openmpi[45]) OMPI_CC=gcc "$(mpi_program "$1" mpicc)" "${@:2}" ;;
    # Its package is only a runtime, which has MPICH's binary interface.
    impi) gcc -isystem "$(mpi_prefix mpich4)/include" "${@:2}" "-L$lib" -lmpi "-Wl,-rpath,$lib" ;;
    *) MPICH_CC=gcc "$(mpi_program "$1" mpicc)" "${@:2}" "-Wl,-rpath,$lib" ;;
  esac
}

# mpi_set_up MPI: prints the shell code that its users run first, if there is any.
mpi_set_up() {
  [[ $1 != impi ]] ||
    printf 'set +u; CONDA_PREFIX=%q source %q; set -u\n' "$(mpi_prefix impi)"{,/etc/conda/activate.d/mpivars.activate.sh}
}

# mpi_launcher MPI HOSTS RANKS: sets MPI_LAUNCHER to mpiexec with the options that place the ranks,
# and none about transports. HOSTS is 1 or 2, and the first half of the ranks go to host1.
mpi_launcher() {
  local mpi=$1 hosts=$2 ranks=$3 host slots=() placement
  for host in "${HOSTS[@]:0:hosts}"; do slots+=("$host:$(((ranks + hosts - 1) / hosts))"); done
  placement=$(IFS=, && echo "${slots[*]}")

  MPI_LAUNCHER=("$(mpi_program "$mpi" mpiexec)")
  case $mpi in
    openmpi5) MPI_LAUNCHER+=(--prtemca plm_ssh_agent "$MPI_AGENT" --prefix "$NETSHM_DEPS/openmpi") ;;
    openmpi4) MPI_LAUNCHER+=(--mca plm_rsh_agent "$MPI_AGENT") ;;
    impi)
      MPI_LAUNCHER+=(-bootstrap rsh -bootstrap-exec "$MPI_AGENT" -genv I_MPI_PIN 0
        -hosts "$(IFS=, && echo "${HOSTS[*]:0:hosts}")" -ppn $(((ranks + hosts - 1) / hosts)))
      ((ranks <= $(nproc))) || MPI_LAUNCHER+=(-genv I_MPI_THREAD_YIELD 2)
      ;;
    *) MPI_LAUNCHER+=(-launcher rsh -launcher-exec "$MPI_AGENT" -hosts "$placement") ;;
  esac
  is_open_mpi "$mpi" || return 0
  MPI_LAUNCHER+=(--allow-run-as-root --host "$placement" --bind-to none)
  # Each host believes that it has all the cores.
  ((ranks <= $(nproc))) || MPI_LAUNCHER+=(--mca mpi_yield_when_idle 1)
}

# mpi_start COMMAND...: runs a launcher on host1, for at most MPI_TIMEOUT seconds (120).
mpi_start() {
  # Launchers name their scratch files by pid, and pids repeat from one isolated run to the next.
  pinned_on host1 env TMPDIR="$HOSTS_DIR" timeout --foreground --kill-after 5 "${MPI_TIMEOUT:-120}" "$@" </dev/null
}

# mpi_run MPI PROVIDER HOSTS RANKS COMMAND...: puts all traffic, on-node too, on any libfabric
# provider, for comparisons. The ranks get every FI_* variable. MPI_OPTIONS adds launcher options.
mpi_run() {
  local mpi=$1 provider=$2 ranks=$4 name extra options=(-genv MPIR_CVAR_CH4_NETMOD ofi -genv MPIR_CVAR_NOLOCAL 1)
  local -x FI_PROVIDER=$provider
  if is_open_mpi "$mpi"; then
    options=(--mca opal_common_ofi_provider_include "$provider" --mca pml cm --mca mtl ofi
      --mca btl "self,ofi" --mca osc rdma --mca coll "^sm,han,ucc")
    for name in $(compgen -e FI_); do options+=(-x "$name"); done
  fi
  read -ra extra <<<"${MPI_OPTIONS:-}"
  mpi_launcher "$mpi" "$3" "$ranks"
  mpi_start "${MPI_LAUNCHER[@]}" "${options[@]}" "${extra[@]}" -n "$ranks" "${@:5}"
}

# own_tcp MPI HOSTS: sets OWN_TCP to the variables that put it on its own shared memory and TCP.
# Open MPI would spread its messages over every interface, also over a slow one. On one host MPICH
# keeps its defaults, as libfabric's tcp would only slow its shared memory.
# shellcheck disable=SC2034 # for the caller
own_tcp() {
  OWN_TCP=()
  if is_open_mpi "$1"; then
    OWN_TCP=(OMPI_MCA_pml=ob1 "OMPI_MCA_btl=self,vader,tcp" OMPI_MCA_osc=^ucx
      OMPI_MCA_btl_tcp_if_include=eth0 OMPI_MCA_btl_tcp_disable_family=6)
  elif (($2 > 1)); then
    OWN_TCP=(MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=eth0)
  fi
}

# mpi_with_statistics COMMAND...: mpi_start, with each endpoint's statistics in the log.
mpi_with_statistics() { FI_NET_STATS=1 FI_LOG_LEVEL=warn FI_LOG_PROV=net,shm,netshm mpi_start "$@"; }

# mpi_statistic LOG NAME: the sum, over the ranks, of a figure that FI_NET_STATS has logged.
mpi_statistic() { tr ' ' '\n' <"$1" | awk -F= -v key="$2" '$1 == key { n += $2 } END { printf "%.0f", n }'; }
