# shellcheck shell=bash
# The sections of scripts/compare that run on a shaped link.
# shellcheck disable=SC2034,SC2154 # shared with scripts/compare

# shellcheck source=scripts/lib/link.sh
source "$PROJECT_ROOT/scripts/lib/link.sh"

# An install has no relay, so it is built here.
need_link() {
  [[ -z ${LINK_IN:-} ]] || return 0
  c++ -std=gnu++20 -O2 -I "$PROJECT_ROOT" -o "$out/shaped_link" \
    "$PROJECT_ROOT/fabtests/link/shaped_link.cpp"
  link_up "$out/shaped_link"
  rm "$out/shaped_link"
  STREAM=(--iface wan0 "${ACROSS[@]:2}" -t loaded)
}

# goodput_rows NAME CAPTION SHAPE [SETTING]: endless streams of three sizes of message.
goodput_rows() {
  local name=$1 caption=$2 point
  [[ -z ${4:-} ]] || local -x "$4"
  # shellcheck disable=SC2086 # a list of numbers
  link_shape $3
  for point in "1024 1024" "33000 128" "1048576 6"; do
    measure "$name-${point% *}" 1 "${STREAM[@]}" -p "$NET" -p tcp \
      --time "$(full_or_brief 1.6 0.8)" -s "${point% *}" --window "${point#* }"
    [[ ${has_table:-} ]] || table "goodput"
    has_table=1
    row "$caption; ${point% *} B" loaded bandwidth "at least 0.9 of tcp"
  done
}

section_links() {
  local has_table=""
  need_link
  heading "Slow, long and disorderly links"
  goodput_rows link-short "400 Mbit/s, 0.2 ms" "400 200 1000000"
  goodput_rows link-medium "400 Mbit/s, 2 ms" "400 2000 1000000"
  goodput_rows link-long "400 Mbit/s, 20 ms" "400 20000 2000000"
  goodput_rows link-small-buffer "the same, socket buffer 212,992 B" "400 20000 2000000" \
    FI_NET_SOCKET_BUFFER=212992
  goodput_rows link-reorder "200 Mbit/s, 2 ms, 10% 0.5 ms late" "200 2000 1000000 0 10 500"
  goodput_rows link-long-reorder "200 Mbit/s, 20 ms, 1% 0.5 ms late" "200 20000 1000000 0 1 500"
}

link_markdown() { jq -r -L "$PROJECT_ROOT/scripts/lib/compare" "include \"markdown\"; $1" "${@:2}"; }

# share_row QUEUE FIRST: our stream and a CUBIC flow, of which FIRST starts 1.5 s earlier.
share_row() {
  local queue=$1 first=$2 jobs=() counts seconds
  seconds=$(full_or_brief 8 4)
  link_shape 100 2000 "$queue"
  # Each must outlast the count. Ours adds a quarter to warm up.
  ours() {
    rounds=1 measure "share-$queue-$first" 1 "${STREAM[@]}" -p net --window 4 \
      --time "$(jq -n "($seconds + $1) / 1.25")"
  }
  cubic() { on host1 iperf3 --client "$(link_address host2)" --time $((seconds + $1)) >/dev/null; }
  if [[ $first == netshm ]]; then ours 3 & else cubic 3 & fi
  jobs+=($!)
  sleep 1.5
  if [[ $first == netshm ]]; then cubic 2 & else ours 2 & fi
  jobs+=($!)
  sleep 1
  link_count >/dev/null
  sleep "$seconds"
  counts=$(link_count)
  wait "${jobs[0]}" && wait "${jobs[1]}" || failed=1
  # shellcheck disable=SC2016 # the variables are jq's
  link_markdown '[.udp, .tcp | .bytes * 8 / 1e6 / $seconds] as $shares
    | ([$caption] + ($shares | map("\(figure) %")) | line),
      ($shares | min | target_line($caption; "at least 30"))' --argjson seconds "$seconds" \
    --arg caption "queue of $((queue / 1000)) KB, $first first" <<<"$counts"
}

# shellcheck disable=SC2016 # the variables are jq's
section_sharing() {
  local queue first counts
  need_link
  heading "Sharing a link of 100 Mbit/s and 2 ms"
  link_shape 100 2000 1000000
  link_count >/dev/null
  measure deep-queue 1 "${STREAM[@]}" -p "$NET" -p tcp --window 2 --time "$(full_or_brief 4 2.5)"
  counts=$(link_count)
  table "alone, with a queue of 1000 KB"
  row "goodput" loaded bandwidth "at least 0.9 of tcp"
  row "round trip of 8 B beside it" loaded median "at most 0.25 of tcp"
  link_markdown '(.udp.queue_us / .tcp.queue_us) as $ratio
    | [.udp, .tcp | 100 * .drops / (.packets + .drops)] as $loss
    | (["mean time in the queue", (.udp, .tcp | "\(.queue_us / 1000 | figure) ms"),
        "\($ratio | figure) of tcp"],
       ["packets lost", ($loss[] | "\(figure) %"), ""] | line),
      ($ratio | target_line("mean time in the queue"; "at most 0.25 of tcp")),
      ($loss[0] | target_line("packets lost"; "at most 0.5"))' <<<"$counts"

  on host2 iperf3 --server --daemon
  host_await_port host2 5201
  echo && link_markdown '["share of the link", "netshm", "CUBIC"] | header' -n
  for queue in 100000 1000000; do
    for first in netshm CUBIC; do share_row $queue $first; done
  done
}
