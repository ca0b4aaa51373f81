// The calls of <netshm/stats.h>, which add up the contexts of an endpoint.
#include "ofi/endpoint/handle.hpp"

namespace netshm {
namespace {

/// The application's structure has `size` bytes, which may be more or fewer than ours.
template <class Stats>
int give_statistics(const Stats& stats, Stats* out, size_t size) {
  std::memset(&required(out, "stats"), 0, size);
  std::memcpy(out, &stats, std::min(size, sizeof stats));
  return 0;
}

int read_statistics(EndpointHandle& ep, netshm_stats* out, size_t size) {
  // Every field is a uint64_t that adds up over contexts. Of round trips we give the longest.
  using Fields = std::array<uint64_t, sizeof(netshm_stats) / sizeof(uint64_t)>;
  Fields sum{};
  uint64_t longest_rtt = 0;
  for (Context* ctx : ep.contexts()) {
    const netshm_stats stats = ctx->statistics();
    std::ranges::transform(sum, std::bit_cast<Fields>(stats), sum.begin(), std::plus<>());
    longest_rtt = std::max(longest_rtt, stats.net.rtt_ns);
  }
  auto total = std::bit_cast<netshm_stats>(sum);
  total.net.rtt_ns = longest_rtt;
  return give_statistics(total, out, size);
}

int read_rail(EndpointHandle& ep, size_t index, netshm_rail_stats* out, size_t size) {
  std::vector<netshm_rail_stats> all;
  for (Context* ctx : ep.contexts()) {
    const Lock::Guard guard(ctx->lock());
    for (const netshm_rail_stats& rail : ctx->rail_statistics_locked()) {
      const auto sum = std::ranges::find_if(
          all, [&](const auto& each) { return std::string_view(each.name) == rail.name; });
      if (sum == all.end()) {
        all.push_back(rail);
        continue;
      }
      sum->tx_bytes += rail.tx_bytes;
      sum->rx_bytes += rail.rx_bytes;
      sum->retransmissions += rail.retransmissions;
      sum->rtt_ns = std::max(sum->rtt_ns, rail.rtt_ns);
      sum->peers_up += rail.peers_up;
      sum->peers_down += rail.peers_down;
      sum->failovers += rail.failovers;
      sum->tcp_tx_bytes += rail.tcp_tx_bytes;
      sum->tcp_rx_bytes += rail.tcp_rx_bytes;
    }
  }
  return index < all.size() ? give_statistics(all[index], out, size) : -FI_ENOENT;
}

ssize_t describe_contexts(EndpointHandle& ep, char* out, size_t size) {
  std::string all;
  for (Context* ctx : ep.contexts()) {
    const Lock::Guard guard(ctx->lock());
    all += ctx->describe_locked();
  }
  if (size > 0) give_text(all.c_str(), &required(out, "text"), size);
  return static_cast<ssize_t>(all.size());
}

}  // namespace

netshm_ops_stats stats_ops = {
    .size = sizeof(netshm_ops_stats),
    .read = entry<read_statistics>,
    .describe = entry<describe_contexts>,
    .read_rail = entry<read_rail>,
};

}  // namespace netshm
