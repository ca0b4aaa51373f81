// Conversations in bulk, over one rail or two, for UDP and for verbs.
#pragma once

#include <algorithm>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {

inline std::vector<netshm_rail_stats> rails_of(const Endpoint& endpoint) {
  netshm_ops_stats* ops = nullptr;
  fid* id = endpoint.ep.fid();
  FI_CHECK(fi_open_ops(id, NETSHM_OPS_STATS, 0, reinterpret_cast<void**>(&ops), nullptr));
  std::vector<netshm_rail_stats> rails;
  for (netshm_rail_stats rail{}; ops->read_rail(id, rails.size(), &rail, sizeof rail) == 0;)
    rails.push_back(rail);
  return rails;
}

// Collective for a pair: a message each way, then a write and a read, all checked. The first rank
// runs `meanwhile` when its message is under way.
inline void exchange_bulk(Node& node, size_t size, const std::function<void()>& meanwhile = {}) {
  static uint64_t round = 0;
  const uint64_t seed = 2 * ++round;
  const int me = node.rank.id();
  Region mine(node.domain, size);
  const Remote theirs = node.exchange(mine);
  const Bytes out = pattern(seed + me, size);
  Bytes in(size);
  node.post_receive(in, seed, node.other);
  node.post_send(node.other, out, seed);
  if (meanwhile && node.first()) meanwhile();
  node.cq.wait(&in);
  node.cq.wait(&out);
  EXPECT_TRUE(holds_pattern(in, seed + 1 - me));
  post_write(node, node.other, out, theirs);
  node.cq.wait(&out);
  post_read(node, node.other, in, theirs);
  node.cq.wait(&in);
  EXPECT_TRUE(holds_pattern(in, seed + me));
  node.rank.barrier();
}

// Collective for a pair: exchanges until both ranks send bulk over TCP, on every rail.
inline void exchange_until_over_tcp(Node& node) {
  for (int round = 0;; ++round) {
    ASSERT_LT(round, 200) << "bulk does not take TCP";
    exchange_bulk(node, kRendezvous);
    const bool on_all = std::ranges::all_of(rails_of(node), &netshm_rail_stats::tcp_tx_bytes);
    if (node.rank.gather(int{on_all}) == std::vector{1, 1}) return;
  }
}

// Collective for a pair: exchanges until both ranks send on both rails.
inline void use_both_rails(Node& node, size_t size) {
  const auto before = rails_of(node);
  ASSERT_EQ(before.size(), 2U);
  for (int round = 0;; ++round) {
    ASSERT_LT(round, 40) << "a rail carries nothing";
    exchange_bulk(node, size);
    const auto now = rails_of(node);
    const bool both = now[0].tx_bytes > before[0].tx_bytes + size / 8 &&
                      now[1].tx_bytes > before[1].tx_bytes + size / 8;
    if (node.rank.gather(int{both}) == std::vector{1, 1}) return;
    progress_for(50ms);
  }
}

// Collective for a pair: the first rank runs `cut` in the middle of a transfer, and later `mend`.
inline void lose_and_regain_rail(Node& node, size_t size, size_t rail, const std::string& cut,
                                 const std::string& mend) {
  use_both_rails(node, size);
  exchange_bulk(node, size, [&] { shell(cut); });
  exchange_bulk(node, size);
  greet(node);
  const auto left = node.rank.gather(rails_of(node).at(rail).peers_down);
  EXPECT_GT(left[0] + left[1], 0U);
  if (node.first()) shell(mend);
  node.rank.barrier();
  use_both_rails(node, size);
}

}  // namespace fabtest
