#include "tools/inspect/prometheus.hpp"

#include <fmt/format.h>

#include <array>

#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

enum class Counted { kByContext, kByPath, kByRail };

/// Those that end in "_total" are counters. A field that ends in "_ns" is given in seconds.
struct Exposed {
  const char* name;
  Counted counted;
  std::string_view field;
  const char* help;
};

using enum Counted;
constexpr auto kExposed = std::to_array<Exposed>({
    {"sent_messages_total", kByPath, "tx_messages", "Messages, RMA and atomics sent."},
    {"sent_bytes_total", kByPath, "tx_bytes", "Payload sent."},
    {"received_messages_total", kByPath, "rx_messages", "Messages, RMA and atomics received."},
    {"received_bytes_total", kByPath, "rx_bytes", "Payload received."},
    {"direct_bytes_total", kByPath, "direct_bytes", "Payload fetched in a single copy."},
    {"retransmissions_total", kByPath, "retransmissions", "Datagrams sent again."},
    {"round_trip_seconds", kByPath, "rtt_ns", "Mean round trip over the peers."},
    {"peers", kByPath, "peers", "Open channels."},
    {"tcp_sent_bytes_total", kByContext, "tcp.tx_bytes", "Bytes sent over TCP, with headers."},
    {"tcp_received_bytes_total", kByContext, "tcp.rx_bytes", "Bytes received over TCP."},
    {"tcp_only_peers", kByContext, "tcp.only_peers", "Peers that UDP does not reach."},
    {"unexpected_arrivals_total", kByContext, "unexpected_total", "Messages that came early."},
    {"unexpected_messages", kByContext, "unexpected_messages", "Messages that await a receive."},
    {"unexpected_bytes", kByContext, "unexpected_bytes", "Memory of those messages."},
    {"pending_sends", kByContext, "pending_sends", "Sends that have not completed."},
    {"posted_receives", kByContext, "posted_receives", "Receives that await a message."},
    {"wait_seconds_total", kByContext, "wait_ns", "Time that the process has waited for peers."},
    {"rail_sent_bytes_total", kByRail, "tx_bytes", "Bytes sent on a rail, with headers."},
    {"rail_received_bytes_total", kByRail, "rx_bytes", "Bytes received on a rail."},
    {"rail_failovers_total", kByRail, "failovers", "Times that a connection has left a rail."},
    {"rail_peers_down", kByRail, "peers_down", "Connections that do without a rail."},
});

std::string label(std::string_view name, std::string_view value) {
  std::string quoted;
  for (const char letter : escape_controls(value)) {
    if (letter == '\\' || letter == '"') quoted += '\\';
    quoted += letter;
  }
  return fmt::format("{}=\"{}\"", name, quoted);
}

std::string labels_of(pid_t pid, const Fields& statistics) {
  std::string labels = label("pid", fmt::to_string(pid)) + ',' + label("command", command_of(pid));
  for (const char* name : {"host", "rank", "entry", "address", "context"}) {
    if (statistics.has(name)) labels += ',' + label(name, statistics.text(name));
  }
  return labels;
}

/// For each sample of one context: the prefix of its field, and its further label.
std::map<std::string, std::string> parts_of(const Fields& statistics, Counted counted) {
  if (counted == kByContext) return {{"", ""}};
  std::map<std::string, std::string> parts;
  if (counted == kByPath) {
    for (const std::string path : {"net", "shm"}) parts[path + '.'] = ',' + label("path", path);
    return parts;
  }
  for (size_t i = 0; statistics.has(fmt::format("rail{}.name", i)); ++i) {
    const std::string prefix = fmt::format("rail{}.", i);
    parts[prefix] = ',' + label("rail", statistics.text(prefix + "name"));
  }
  return parts;
}

}  // namespace

std::string to_prometheus(const Survey& survey) {
  std::map<Survey::Key, std::string> labels;
  for (const auto& [key, reading] : survey.readings)
    labels[key] = labels_of(std::get<pid_t>(key), reading.statistics);

  std::string out;
  for (const Exposed& metric : kExposed) {
    const char* type = std::string_view(metric.name).ends_with("_total") ? "counter" : "gauge";
    out += fmt::format("# HELP netshm_{0} {1}\n# TYPE netshm_{0} {2}\n", metric.name, metric.help,
                       type);
    for (const auto& [key, reading] : survey.readings) {
      for (const auto& [prefix, further] : parts_of(reading.statistics, metric.counted)) {
        const std::string field = prefix + std::string(metric.field);
        if (!reading.statistics.has(field)) continue;
        const uint64_t value = reading.statistics.number(field);
        out += fmt::format("netshm_{}{{{}{}}} {}\n", metric.name, labels[key], further,
                           field.ends_with("_ns") ? fmt::to_string(static_cast<double>(value) / 1e9)
                                                  : fmt::to_string(value));
      }
    }
  }
  return out;
}

}  // namespace netshm::tool
