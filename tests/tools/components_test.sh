#!/bin/bash
# Which of Open MPI's components `netshm run` chooses, for each way to ask for a job. Only the choice
# is read: the programs do nothing, and fabtests/mpi/components runs real ones.
# Usage: components_test.sh NETSHM
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
# shellcheck source=scripts/lib/mpi.sh
source "$root/scripts/lib/mpi.sh"
netshm=$(realpath "$1")
mpi_require openmpi4
mpi_require openmpi5
hosts_isolate "$@"
cd "$HOSTS_DIR"
export HOME=$HOSTS_DIR TMPDIR=$HOSTS_DIR
four=$(mpi_program openmpi4 mpiexec) five=$(mpi_program openmpi5 mpiexec)

# calling MPI FILE 'FUNCTION...' [COMPILER-OPTION...]: makes a program that is linked to those.
calling() {
  local name
  for name in MPI_Init $3; do echo "void $name(void); void (*keep_$name)(void) = $name;"; done >"$2.c"
  echo 'int main(void) { return 0; }' >>"$2.c"
  mpi_compile "$1" -w -o "$2" "$2.c" "${@:4}"
}

# gets PARAMETER=VALUE COMMAND...
gets() {
  "$netshm" run --verbose -- "${@:2}" >out 2>&1 </dev/null || true
  grep -qxF "netshm: OMPI_MCA_$1" out || fail "not $1 for: ${*:2}"$'\n'"$(cat out)"
}

calling openmpi5 plain ''
calling openmpi5 windows MPI_Win_create
calling openmpi5 revokes MPIX_Comm_revoke
calling openmpi5 loads dlopen
calling openmpi5 spawns MPI_Comm_spawn
calling openmpi5 librevokes.so MPIX_Comm_revoke -shared -fPIC
calling openmpi5 indirect '' -Wl,--no-as-needed -L. -lrevokes "-Wl,-rpath,$PWD"
calling openmpi4 old ''
calling openmpi4 swaps MPI_Compare_and_swap
calling openmpi4 threads 'MPI_Compare_and_swap MPI_Init_thread'
calling openmpi4 datatypes 'MPI_Compare_and_swap MPI_Init_thread MPI_Type_commit MPI_Win_create'
head -c 1000 plain >truncated
printf '#!/bin/sh\n%s -n 2 ./plain\n' "$five" >job
chmod +x truncated job

gets pml=cm timeout 60 "$five" -n 1 -x HOME --mca coll ^han ./plain -v : -n 1 ./windows
gets btl=self,ofi "$five" -n 2 ./windows
gets btl=self "$five" -n 2 ./plain
gets btl=self,ofi "$five" --mca pml ob1 -n 2 ./plain

for program in revokes indirect loads spawns truncated absent old; do
  gets pml=ob1 "$five" -n 1 ./plain : -n 1 ./$program
done
gets pml=ob1 "$four" -n 2 ./old
grep -q 'Open MPI keeps on-node messages' out || fail "there is no notice"
gets pml=ob1 "$four" -n 2 ./plain

# It cannot tell.
gets pml=ob1 ./job
gets pml=ob1 ./plain
gets pml=ob1 srun ./plain
gets pml=ob1 "$five" -n 2 env ./plain
gets pml=ob1 "$five" --wdir / -n 2 ./plain
gets pml=ob1 "$five" -x LD_LIBRARY_PATH=/ -n 2 ./plain

# Fault tolerance.
own=btl=self,vader,tcp
echo 'mpi_ft_enable = true' >parameters
printf '#!/bin/sh\n%s --with-ft=ulfm -n 2 ./plain\n' "$five" >tolerant
chmod +x tolerant
gets $own "$five" --with-ft ulfm -n 2 ./plain
gets $own "$five" --mca mpi_ft_enable 1 -n 2 ./plain
gets $own "$five" --tune parameters -n 2 ./plain
gets $own "$five" --tune ft-mpi -n 2 ./plain
gets $own ./tolerant
OMPI_MCA_mpi_ft_enable=1 gets $own srun ./plain
OMPI_MCA_mca_base_param_files=$PWD/parameters gets $own "$five" -n 2 ./plain
mkdir -p home/.openmpi && cp parameters home/.openmpi/mca-params.conf
HOME=$PWD/home gets $own "$five" -n 2 ./plain
cp plain fft-mpi
gets pml=cm "$five" -n 2 ./fft-mpi
OMPI_MCA_mpi_ft_enable=false gets pml=cm "$five" -n 2 ./plain

OMPI_MCA_pml=cm gets pml=cm ./job

# Debian 12's has the crash in compare-and-swap.
if [[ $("$four" --version) == *" 4.1."[0-4]$'\n'* ]]; then
  gets osc=sm,pt2pt "$four" -n 2 ./swaps
  gets pml=cm "$four" -n 2 ./threads
  gets pml=ob1 "$four" -n 2 ./datatypes
  grep -q 'crashes if a rank calls MPI_Compare_and_swap' out || fail "there is no notice"
fi
