# shellcheck shell=bash
# Real programs and MPI's usual patterns, under `netshm run` and on the MPI's own TCP.
# shellcheck disable=SC2034,SC2153,SC2154 # shared with scripts/compare

PROGRAMS=$PROJECT_ROOT/scripts/lib/compare/programs

# Each is a column of the scoreboard: HOSTS RANKS LINK ROUNDS BOUND TITLE.
SETTINGS=("2 2 clean 9 1 two hosts" "2 4 clean 3 1.05 shared cores" "2 2 shaped 3 1 10 Gbit/s"
  "2 2 lossy 3 0.85 0.1% loss" "2 2 unsegmented 3 1 no UDP offload" "1 2 clean 3 - one host")

# As on most clusters. BBR paces by a timer even on a link without a queue.
prefer_cubic() {
  local host
  for host in "${HOSTS[@]}"; do on "$host" ip route replace 10.77.0.0/24 dev eth0 congctl cubic; done
}

# set_link clean|shaped|lossy|unsegmented. The last is a NIC that offloads TCP and not UDP.
set_link() {
  local host udp=on gro=off
  [[ $1 != unsegmented ]] || udp=off gro=on
  hosts_loss "$([[ $1 == lossy ]] && echo 0.1 || echo 0)" "udp, tcp"
  for host in "${HOSTS[@]}"; do
    on "$host" ethtool -K eth0 tx-udp-segmentation $udp gro $gro rx-udp-gro-forwarding $gro >/dev/null
    on "$host" tc qdisc delete dev eth0 root 2>/dev/null || true
    [[ $1 != shaped ]] || on "$host" tc qdisc add dev eth0 root tbf rate 10gbit burst 128k limit 4m
  done
}

# place HOSTS: each host has one of the two cores, or a lone host both.
place() {
  host_pin host1 "$(if (($1 == 2)); then echo "${cores%,*}"; else echo "$cores"; fi)"
  host_pin host2 "${cores#*,}"
}
unplace() { host_pin host1 && host_pin host2; }

# Each of these sets JOB to a launcher's arguments for RANKS and a SIZE, and FIGURE to the pattern
# of its time.
job_lammps() {
  JOB=("$NETSHM_DEPS/programs-openmpi/bin/lmp" -in "$PROGRAMS/liquid.lmp" -log none -nocite
    -var cells "$2" -var charged "${3:-0}" -var steps $((200000 / $2 ** 3 / (1 + 2 * ${3:-0}))))
  FIGURE='^Loop time of (\S+)'
}
job_pppm() { job_lammps "$1" "$2" 1; }
job_fft() { JOB=("$out/fft-$mpi" "$2") FIGURE='^step (\S+)'; }
job_solver() { JOB=("$out/solver-$mpi" "$2") FIGURE='^step (\S+)'; }
job_random_access() {
  sed "s/@ORDER@/$2/; s/@RANKS@/$1/" "$PROGRAMS/hpcc.in" >"$HOSTS_DIR/hpccinf.txt"
  ln -sf /dev/stdout "$HOSTS_DIR/hpccoutf.txt"
  JOB=(hpcc) FIGURE='^MPIRandomAccess_time=(\S+)'
}

# compile_program NAME MPI LIBRARY...
compile_program() {
  local prefix=$NETSHM_DEPS/programs-${2%5}
  mpi_compile "$2" -O2 -o "$out/$1-$2" "$PROGRAMS/$1.c" -isystem "$prefix/include" \
    "-L$prefix/lib" "-Wl,-rpath,$prefix/lib" "${@:3}"
}

# score FILE MPI JOB SIZE HOSTS RANKS ROUNDS: one `netshm compare`.
score() {
  local mpi=$2 options=()
  "job_$3" "$6" "$4"
  own_tcp "$mpi" "$5"
  mpi_launcher "$mpi" "$5" "$6"
  (($5 > 1)) || options=(--all)
  place "$5"
  (cd "$HOSTS_DIR" && OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MPI_TIMEOUT=900 mpi_start \
    "$build/bin/netshm" compare --quiet --format json --timeout 60 --figure "$FIGURE" \
    --rounds "${rounds:-$(full_or_brief "$7" 1)}" "${options[@]}" "${OWN_TCP[@]/#/--without=}" -- \
    "${MPI_LAUNCHER[@]}" -n "$6" "${JOB[@]}") >"$1" 2>"$out/job.log"
}

# program_row CAPTION MPI JOB SIZE [BOUND]: BOUND replaces that of the first column.
program_row() {
  local caption="$1, ${MPI_NAMES[$2]}" row setting hosts ranks link turns bound title results
  row="| $caption |"
  for setting in "${SETTINGS[@]}"; do
    read -r hosts ranks link turns bound title <<<"$setting"
    [[ $setting != "${SETTINGS[0]}" ]] || bound=${5:-$bound}
    results=$out/programs-$3-$4-$2${OMPI_MCA_pml:-}-$hosts-$ranks-$link.json
    if [[ ! "$caption, $title" =~ $only ]]; then
      row+=" - |"
    elif set_link "$link" && score "$results" "$2" "$3" "$4" "$hosts" "$ranks" "$turns"; then
      row+=" $(markdown '.figure.ratio | bold_if_slower') |"
      # shellcheck disable=SC2016 # for jq
      [[ $bound == - ]] || markdown '.figure.ratio.value | target_line($a[0]; $a[1])' \
        "$caption, $title" "at most $bound"
    else
      cat "$out/job.log" >&2
      row+=" failed |" failed=1
    fi
  done
  echo "$row"
}

section_programs() {
  local setting header="| time with netshm, over that without |" rule="| --- |" mpi size
  heading "Programs"
  compile_program fft mpich -lfftw3_mpi -lfftw3 -lm
  for mpi in mpich openmpi5; do compile_program solver $mpi -lHYPRE; done
  for setting in "${SETTINGS[@]}"; do header+=" ${setting#* * * * * } |" rule+=" ---: |"; done
  printf '\n%s\n%s\n' "$header" "$rule"
  for size in 6 10; do program_row "LAMMPS, $((4 * size ** 3)) atoms" openmpi5 lammps $size; done
  for size in 6 10; do program_row "LAMMPS with PPPM, $((4 * size ** 3)) atoms" openmpi5 pppm $size; done
  # LAMMPS can load code, so `netshm run` gives it pml ob1 unless it is told otherwise.
  OMPI_MCA_pml=cm program_row "LAMMPS, 864 atoms, pml cm" openmpi5 lammps 6
  OMPI_MCA_pml=cm program_row "LAMMPS with PPPM, 864 atoms, pml cm" openmpi5 pppm 6
  for size in 16 48; do program_row "FFTW, $size³" mpich fft $size; done
  for size in 300 600; do program_row "RandomAccess, order $size" openmpi4 random_access $size 0.25; done
  for mpi in mpich openmpi5; do
    for size in 16 32; do program_row "hypre, $size³" $mpi solver $size; done
  done
  set_link clean
  unplace
  rm -f "$out"/{fft,solver}-{mpich,openmpi5} "$out/job.log"
}

# pattern_turn MPI netshm|own HOSTS: prints a line of JSON for each pattern.
pattern_turn() {
  local launch=("$build/bin/netshm" run --strict --)
  (($3 > 1)) || launch=("$build/bin/netshm" run --strict --all --)
  own_tcp "$1" "$3"
  [[ $2 == netshm ]] || launch=(env -u FI_PROVIDER_PATH "${OWN_TCP[@]}")
  mpi_launcher "$1" "$3" 2
  mpi_start "${launch[@]}" "${MPI_LAUNCHER[@]}" -n 2 "$out/patterns-$1" 0.03 2>"$out/job.log" |
    jq -Rc --arg mpi "${MPI_NAMES[$1]}" --arg transport "$2" \
      'split(" ") | {$mpi, $transport, name: .[0], size: (.[1] | tonumber), time: (.[2] | tonumber)}' ||
    { cat "$out/job.log" >&2 && failed=1; }
}

# measure_patterns HOSTS: into $results.
measure_patterns() {
  local mpi round
  place "$1"
  for mpi in openmpi5 mpich; do
    mpi_compile $mpi -O2 -o "$out/patterns-$mpi" "$PROGRAMS/patterns.c"
    for ((round = 0; round < ${rounds:-$(full_or_brief 9 1)}; round++)); do
      pattern_turn $mpi netshm "$1"
      pattern_turn $mpi own "$1"
    done
  done >"$out/patterns.turns"
  unplace
  jq -s . "$out/patterns.turns" >"$results"
  rm "$out"/patterns-{openmpi5,mpich} "$out/patterns.turns" "$out/job.log"
  echo
}

section_patterns() {
  local results=$out/patterns.json
  heading "MPI's patterns"
  measure_patterns 2
  markdown 'pattern_table("TCP"; {"Open MPI": 0.5, "MPICH": 0.7})'
}

section_local_patterns() {
  local results=$out/local-patterns.json
  heading "MPI's patterns within a host"
  measure_patterns 1
  markdown 'pattern_table("shared memory"; {"Open MPI": 1, "MPICH": 1})'
}
