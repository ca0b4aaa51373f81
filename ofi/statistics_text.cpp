#include "ofi/statistics_text.hpp"

#include "core/monitor/identity.hpp"
#include "ofi/wait_time.hpp"

namespace netshm {
namespace {

std::string fields_of(const char* path, const netshm_path_stats& s) {
  return text(
      " {0}.tx_messages={1} {0}.tx_bytes={2} {0}.rx_messages={3} {0}.rx_bytes={4}"
      " {0}.direct_bytes={5} {0}.retransmissions={6} {0}.rtt_ns={7} {0}.peers={8}"
      " {0}.mapped_accesses={9}",
      path, s.tx_messages, s.tx_bytes, s.rx_messages, s.rx_bytes, s.direct_bytes, s.retransmissions,
      s.rtt_ns, s.peers, s.mapped_accesses);
}

std::string tcp_fields_of(const netshm_path_stats& s) {
  return text(" tcp.tx_bytes={} tcp.rx_bytes={} tcp.peers={} tcp.only_peers={}", s.tcp_tx_bytes,
              s.tcp_rx_bytes, s.tcp_links, s.tcp_only_peers);
}

/// A single rail would only repeat the fields of `net`.
std::string fields_of(const std::vector<netshm_rail_stats>& rails) {
  if (rails.size() < 2) return "";
  std::string fields = text(" rails={}", rails.size());
  for (size_t index = 0; const netshm_rail_stats& s : rails) {
    fields += text(
        " rail{0}.name={1} rail{0}.tx_bytes={2} rail{0}.rx_bytes={3} rail{0}.retransmissions={4}"
        " rail{0}.rtt_ns={5} rail{0}.peers={6} rail{0}.peers_down={7} rail{0}.failovers={8}"
        " rail{0}.tcp_tx_bytes={9} rail{0}.tcp_rx_bytes={10}",
        index++, s.name, s.tx_bytes, s.rx_bytes, s.retransmissions, s.rtt_ns, s.peers_up,
        s.peers_down, s.failovers, s.tcp_tx_bytes, s.tcp_rx_bytes);
  }
  return fields;
}

/// What <netshm/stats.h> does not have.
std::string sizes_of(const Context& context) {
  size_classes::Histogram sum{};
  uint64_t mapped_read_bytes = 0;
  for (const Transport* each : context.transports()) {
    std::ranges::transform(sum, each->stats.sent_by_size(), sum.begin(), std::plus<>());
    mapped_read_bytes += each->stats.mapped_read_bytes;
  }
  std::string field = text(" shm.mapped_read_bytes={} tx_sizes=", mapped_read_bytes);
  for (const uint64_t count : sum) field += text("{},", count);
  field.pop_back();
  return field;
}

}  // namespace

std::string heading_of(const InspectedEndpoint& endpoint, size_t context) {
  const auto rank = rank_from_launcher();
  return text("entry={} address={} context={} domain={} host={}{}", endpoint.entry,
              endpoint.address, context, as_field(endpoint.domain), host_name(),
              rank ? text(" rank={}", rank->index) : "");
}

std::string statistics_line(const InspectedEndpoint& endpoint, size_t context) {
  const Context& ctx = *endpoint.contexts[context];
  const netshm_stats s = ctx.statistics_locked();
  return heading_of(endpoint, context) + fields_of("net", s.net) + tcp_fields_of(s.net) +
         fields_of("shm", s.shm) +
         text(" unexpected_messages={} unexpected_bytes={} pending_sends={} posted_receives={}",
              s.unexpected_messages, s.unexpected_bytes, s.pending_sends, s.posted_receives) +
         fields_of(ctx.rail_statistics_locked()) + sizes_of(ctx) +
         text(" unexpected_total={} age_ns={}", s.unexpected_total,
              (Clock::now() - endpoint.enabled_at) / 1ns) +
         (wait_time::is_measured() ? text(" wait_ns={}", wait_time::longest() / 1ns) : "");
}

}  // namespace netshm
