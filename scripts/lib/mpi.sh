# shellcheck shell=bash
# Builds and launches a program with any of three MPIs. Source this file, which brings in hosts.sh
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

# mpi_program MPI NAME: the path of its mpicc or mpiexec. MPI is one of the three below.
mpi_program() {
  case $1 in
    mpich) echo "$NETSHM_DEPS/mpich/bin/$2" ;;
    openmpi5) echo "$NETSHM_DEPS/openmpi/bin/$2" ;;
    openmpi4) echo "/usr/bin/$2.openmpi" ;;
    *) echo "unknown MPI '$1': choose mpich, openmpi5 or openmpi4" >&2 && return 2 ;;
  esac
}

mpi_available() { [[ -x $(mpi_program "$1" mpicc) ]]; }

# mpi_compile MPI COMPILER-ARGUMENTS...
mpi_compile() {
  local rpath=()
  [[ $1 != mpich ]] || rpath=("-Wl,-rpath,$NETSHM_DEPS/mpich/lib") # the other wrappers see to it
  MPICH_CC=gcc OMPI_CC=gcc "$(mpi_program "$1" mpicc)" "${@:2}" "${rpath[@]}"
}

# mpi_launcher MPI HOSTS RANKS: sets MPI_LAUNCHER to mpiexec with the options that place the ranks,
# and none about transports. HOSTS is 1 or 2, and the first half of the ranks go to host1.
mpi_launcher() {
  local mpi=$1 hosts=$2 ranks=$3 host slots=() placement
  for host in "${HOSTS[@]:0:hosts}"; do slots+=("$host:$(((ranks + hosts - 1) / hosts))"); done
  placement=$(IFS=, && echo "${slots[*]}")

  MPI_LAUNCHER=("$(mpi_program "$mpi" mpiexec)")
  case $mpi in
    mpich) MPI_LAUNCHER+=(-launcher rsh -launcher-exec "$MPI_AGENT" -hosts "$placement") ;;
    openmpi5) MPI_LAUNCHER+=(--prtemca plm_ssh_agent "$MPI_AGENT" --prefix "$NETSHM_DEPS/openmpi") ;;
    openmpi4) MPI_LAUNCHER+=(--mca plm_rsh_agent "$MPI_AGENT") ;;
  esac
  [[ $mpi != mpich ]] || return 0
  MPI_LAUNCHER+=(--allow-run-as-root --host "$placement" --bind-to none)
  # Each host believes that it has all the cores.
  ((ranks <= $(nproc))) || MPI_LAUNCHER+=(--mca mpi_yield_when_idle 1)
}

# mpi_start COMMAND...: runs a launcher on host1, for at most MPI_TIMEOUT seconds (120).
mpi_start() {
  # Launchers name their scratch files by pid, and pids repeat from one isolated run to the next.
  on host1 env TMPDIR="$HOSTS_DIR" timeout --foreground --kill-after 5 "${MPI_TIMEOUT:-120}" "$@" </dev/null
}

# mpi_run MPI PROVIDER HOSTS RANKS COMMAND...: puts all traffic, on-node too, on any libfabric
# provider, for comparisons. The ranks get every FI_* variable. MPI_OPTIONS adds launcher options.
mpi_run() {
  local mpi=$1 provider=$2 ranks=$4 name extra options=(-genv MPIR_CVAR_CH4_NETMOD ofi -genv MPIR_CVAR_NOLOCAL 1)
  local -x FI_PROVIDER=$provider
  if [[ $mpi != mpich ]]; then
    options=(--mca opal_common_ofi_provider_include "$provider" --mca pml cm --mca mtl ofi
      --mca btl "self,ofi" --mca osc rdma --mca coll "^sm,han,ucc")
    for name in $(compgen -e FI_); do options+=(-x "$name"); done
  fi
  read -ra extra <<<"${MPI_OPTIONS:-}"
  mpi_launcher "$mpi" "$3" "$ranks"
  mpi_start "${MPI_LAUNCHER[@]}" "${options[@]}" "${extra[@]}" -n "$ranks" "${@:5}"
}

# mpi_statistic LOG NAME: the sum, over the ranks, of a figure that FI_NET_STATS has logged.
mpi_statistic() { tr ' ' '\n' <"$1" | awk -F= -v key="$2" '$1 == key { n += $2 } END { printf "%.0f", n }'; }
