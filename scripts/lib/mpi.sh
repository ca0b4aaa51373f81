# shellcheck shell=bash
# Builds and launches a program with any of three MPIs, with all of its traffic, on-node too, on one
# libfabric provider. Source this file, which brings in hosts.sh and packages.sh, and then:
#
#   hosts_isolate "$@"
#   hosts_up
#   mpi_compile mpich -O2 -o program program.c
#   mpi_run mpich net 2 4 ./program         # provider "net", 2 hosts, 4 ranks
#
# The ranks inherit the environment: FI_PROVIDER_PATH, FI_NET_SHM and so on.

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

# mpi_run MPI PROVIDER HOSTS RANKS COMMAND...: HOSTS is 1 or 2, and the first half of the ranks go to
# host1. MPI_OPTIONS adds launcher options, and MPI_TIMEOUT bounds the run (120 s).
mpi_run() {
  local mpi=$1 provider=$2 hosts=$3 ranks=$4 host slots=() options=() extra
  for host in "${HOSTS[@]:0:hosts}"; do slots+=("$host:$(((ranks + hosts - 1) / hosts))"); done
  local placement
  placement=$(IFS=, && echo "${slots[*]}")

  if [[ $mpi == mpich ]]; then
    options=(-launcher rsh -launcher-exec "$MPI_AGENT" -hosts "$placement"
      -genv MPIR_CVAR_CH4_NETMOD ofi -genv MPIR_CVAR_NOLOCAL 1)
  else
    options=(--allow-run-as-root --host "$placement" --bind-to none
      -x FI_PROVIDER -x OMPI_MCA_opal_common_ofi_provider_include
      --mca pml cm --mca mtl ofi --mca btl "self,ofi" --mca osc rdma --mca coll "^sm,han,ucc")
    ((ranks <= $(nproc))) || options+=(--mca mpi_yield_when_idle 1)
    if [[ $mpi == openmpi5 ]]; then
      options+=(--prtemca plm_ssh_agent "$MPI_AGENT" --prefix "$NETSHM_DEPS/openmpi")
    else
      options+=(--mca plm_rsh_agent "$MPI_AGENT")
    fi
  fi
  read -ra extra <<<"${MPI_OPTIONS:-}"

  # Launchers name their scratch files by pid, and pids repeat from one isolated run to the next.
  on host1 env TMPDIR="$HOSTS_DIR" FI_PROVIDER="$provider" \
    OMPI_MCA_opal_common_ofi_provider_include="$provider" \
    timeout --foreground --kill-after 5 "${MPI_TIMEOUT:-120}" \
    "$(mpi_program "$mpi" mpiexec)" "${options[@]}" "${extra[@]}" -n "$ranks" "${@:5}" </dev/null
}
