# shellcheck shell=bash
# The section of scripts/compare on several rails: veth pairs, each shaped by tbf.
# shellcheck disable=SC2034,SC2154 # shared with scripts/compare

RAILS=(rail1 rail2 rail3 rail4)

rails_up() {
  local rail host
  for rail in "${RAILS[@]}"; do
    ip link add "$rail" netns "$(host_netns host1)" type veth \
      peer name "$rail" netns "$(host_netns host2)"
    for host in "${HOSTS[@]}"; do
      on "$host" ip address add "10.79.${rail#rail}.${host#host}/24" dev "$rail"
      on "$host" ip link set "$rail" addrgenmode none up
    done
  done
  for rail in "${RAILS[@]}"; do
    for host in "${HOSTS[@]}"; do
      until [[ $(on "$host" ip -brief link show "$rail") == *" UP "* ]]; do sleep 0.02; done
    done
  done
}

rails_down() {
  local rail
  for rail in "${RAILS[@]}"; do on host1 ip link delete "$rail"; done
}

# rails_shape MBIT...: of the first rails, both ways.
rails_shape() {
  local index=0 mbit host
  for mbit in "$@"; do
    for host in "${HOSTS[@]}"; do
      on "$host" tc qdisc replace dev "${RAILS[index]}" root tbf rate "${mbit}mbit" burst 32k limit 1m
    done
    index=$((index + 1))
  done
}

# rails_row CAPTION RATIO MBIT...: one stream on these rails, beside one on the first alone.
rails_row() {
  local caption=$1 ratio=$2
  shift 2
  rails_shape "$@"
  measure "rails-$(tr ' ' - <<<"$*")" 3 "${on_rails[@]}" -t bandwidth -s 1M --window 8 --time 0.5 \
    -p "net,FI_NET_RAILS=rail[1-$#],label=all rails" -p "net,label=the first"
  row "1 MiB bandwidth, $caption Mbit/s" "tagged bandwidth" bandwidth "at least $ratio of the first"
}

section_rails() {
  local on_rails=(--iface rail1 "${ACROSS[@]:2}")
  heading "Several rails"
  rails_up
  measure rails-latency 45 "${on_rails[@]}" -t latency -s 8 --time 0.02 \
    -p "net,FI_NET_RAILS=rail[1-2],label=all rails" -p "net,label=the first"
  table "tagged messages"
  row "8 B latency, two rails without tbf" "tagged latency" mean "at most 1.1 of the first"
  rails_row "2 × 200" 1.9 200 200
  rails_row "4 × 200" 3.6 200 200 200 200
  # These two are 0.9 of the sum.
  rails_row "100 and 400" 4.5 100 400
  rails_row "400 and 100" 1.125 400 100
  rails_down
}
