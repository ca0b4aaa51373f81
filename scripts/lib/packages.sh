# shellcheck shell=bash
# Installs what the scripts need. Source this file, and then:
#
#   debian_install "${BUILD_PACKAGES[@]}"
#   conda_install libfabric-2.6 mpich       # into $NETSHM_DEPS/libfabric-2.6 and so on

# shellcheck disable=SC2034 # the lists are for the scripts that source this file
{
  BUILD_PACKAGES=(g++ cmake ninja-build pkg-config libfabric-dev libfabric-bin libboost1.81-dev
    libfmt-dev libibverbs-dev libsodium-dev valgrind
    libcli11-dev nlohmann-json3-dev)
  HOSTS_PACKAGES=(iproute2 nftables)
  TEST_PACKAGES=("${HOSTS_PACKAGES[@]}" jq libgtest-dev libgmock-dev spin openmpi-bin libopenmpi-dev
    lammps libucx-dev)
  GUEST_PACKAGES=(qemu-system-x86 busybox-static cpio kmod iproute2 ibverbs-providers libfabric-bin)
  PACKAGING_PACKAGES=(dpkg-dev file rpm environment-modules mandoc)
  SANITIZER_PACKAGES=(clang libclang-rt-dev)
  LINT_PACKAGES=(git clang clang-format clang-tidy shellcheck libfftw3-dev libfftw3-mpi-dev libhypre-dev)
}

export NETSHM_DEPS=${NETSHM_DEPS:-${XDG_CACHE_HOME:-$HOME/.cache}/netshm/deps}

# What Debian lacks: other libfabrics, other MPIs, and UCX to compare with.
declare -gA CONDA_PACKAGES=(
  ["libfabric-1.22"]=libfabric=1.22.0
  ["libfabric-2.6"]=libfabric=2.6.0
  ["mpich"]=mpich=5.0.2
  ["mpich4"]=mpich=4.3.2
  ["impi"]=impi_rt=2021.17
  ["openmpi"]=openmpi=5.0.11
  ["ucx"]=ucx=1.22
  # For scripts/package: glibc as in RHEL 8, and the GCC, Boost and fmt of Ubuntu 22.04.
  ["portable"]="sysroot_linux-64=2.28 gxx_linux-64=11.4 boost-cpp=1.74 fmt=8.1.1 cli11=2.3.1 nlohmann_json=3.10.5 libsodium=1.0.18"
  # The programs of the scoreboard, built for those two MPIs.
  ["programs-openmpi"]="hypre=3.2.0 lammps=2025.07.22=cpu*openmpi* openmpi=5.0.11"
  ["programs-mpich"]="hypre=3.2.0 fftw=3.3.11=mpi_mpich* mpich=5.0.2"
)

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# debian_install PACKAGE...: installs those that are missing, and asks for no privilege otherwise.
debian_install() {
  local package missing=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so these or their like must be installed already: $*" >&2
    return 0
  fi
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing ${missing[*]}" >&2
  as_root apt-get -qq update >&2 &&
    as_root env DEBIAN_FRONTEND=noninteractive \
      apt-get -qq install -y --no-install-recommends "${missing[@]}" >&2
}

# conda_has NAME: succeeds if that prefix is ready.
conda_has() {
  local first=${CONDA_PACKAGES[$1]%% *}
  compgen -G "$NETSHM_DEPS/$1/conda-meta/${first/=/-}*" >/dev/null
}

# conda_install NAME...: creates those prefixes that are missing.
conda_install() {
  local name packages
  for name; do
    read -ra packages <<<"${CONDA_PACKAGES[$name]}"
    conda_has "$name" && continue
    if ! command -v micromamba >/dev/null; then
      echo "${CONDA_PACKAGES[$name]} comes from conda-forge: install micromamba first" >&2
      return 1
    fi
    echo "Installing ${CONDA_PACKAGES[$name]} in $NETSHM_DEPS/$name" >&2
    micromamba create --quiet --yes --prefix "$NETSHM_DEPS/$name" \
      --override-channels --channel conda-forge "${packages[@]}" >&2 || return
  done
}
