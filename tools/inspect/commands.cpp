#include "tools/inspect/commands.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cmath>
#include <thread>

#include "tools/inspect/inspector.hpp"
#include "tools/inspect/prometheus.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

/// The counters of one path, as rates since `earlier`, or as totals without it.
std::vector<std::string> path_row(const std::string& path, const Survey::Reading& now,
                                  const Survey::Reading* earlier) {
  const auto gauge = [&](const char* name) { return now.statistics.number(path + '.' + name); };
  const auto counter = [&](const char* name) -> uint64_t {
    if (!earlier) return gauge(name);
    const uint64_t before = std::min(earlier->statistics.number(path + '.' + name), gauge(name));
    return std::llround(static_cast<double>(gauge(name) - before) /
                        Seconds(now.time - earlier->time).count());
  };
  const auto rtt = static_cast<double>(gauge("rtt_ns"));
  return {"  " + path,
          fmt::to_string(gauge("peers")),
          fmt::to_string(counter("tx_messages")),
          format_size(counter("tx_bytes")),
          fmt::to_string(counter("rx_messages")),
          format_size(counter("rx_bytes")),
          format_size(counter("direct_bytes")),
          fmt::to_string(counter("retransmissions")),
          rtt == 0 ? "-" : format_figure(rtt / 1000)};
}

/// A rail counts bytes and no messages.
std::vector<std::string> rail_row(const std::string& rail, const Survey::Reading& now,
                                  const Survey::Reading* earlier) {
  std::vector<std::string> row = path_row(rail, now, earlier);
  row[0] = fmt::format("    {}", now.statistics.text(rail + ".name"));
  if (const uint64_t down = now.statistics.number(rail + ".peers_down"); down > 0)
    row[1] += fmt::format(" ({} down)", down);
  for (const size_t uncounted : {2, 4, 6}) row[uncounted].assign(1, '-');
  return row;
}

/// The part of `net` that TCP carries. Its peers are those that have a TCP connection now.
std::vector<std::string> tcp_row(const Survey::Reading& now, const Survey::Reading* earlier) {
  std::vector<std::string> row = path_row("tcp", now, earlier);
  row[0] = "    over TCP";
  if (const uint64_t only = now.statistics.number("tcp.only_peers"); only > 0)
    row[1] += fmt::format(" ({} without UDP)", only);
  for (const size_t uncounted : {2, 4, 6, 7}) row[uncounted].assign(1, '-');
  return row;
}

std::string heading(const Survey::Key& key, const Fields& statistics) {
  const auto& [pid, address, context] = key;
  std::string place = statistics.has("rank") ? "  rank " + statistics.text("rank") : " ";
  if (statistics.has("host")) place += " on " + statistics.text("host");
  return fmt::format(
      "{} {}  {} {}{}{}  pending {}, posted {}, unexpected {} ({})", pid, command_of(pid),
      statistics.text("entry"), address, context == 0 ? "" : fmt::format(" context {}", context),
      place, statistics.number("pending_sends"), statistics.number("posted_receives"),
      statistics.number("unexpected_messages"), format_size(statistics.number("unexpected_bytes")));
}

std::string screen(const Survey& now, const Survey* earlier) {
  if (now.readings.empty()) return now.remarks + "No process of yours has a netshm endpoint.\n";
  Table table;
  table.add_column("  path");
  table.add_column("peers", Table::Align::kRight);
  for (const char* counter : {"tx msgs", "tx bytes", "rx msgs", "rx bytes", "direct", "resent"}) {
    table.add_column(fmt::format("{}{}", counter, earlier ? "/s" : ""), Table::Align::kRight);
  }
  table.add_column("rtt (us)", Table::Align::kRight);

  for (const auto& [key, reading] : now.readings) {
    table.add_row({heading(key, reading.statistics)});
    if (earlier && !earlier->readings.contains(key)) continue;  // it has no rates yet
    const Survey::Reading* before = earlier ? &earlier->readings.at(key) : nullptr;
    for (const std::string& path : split(reading.statistics.text("entry"), ';')) {
      table.add_row(path_row(path, reading, before));
      const Fields& counts = reading.statistics;
      if (path == "net" && counts.number("tcp.tx_bytes") + counts.number("tcp.rx_bytes") > 0)
        table.add_row(tcp_row(reading, before));
      for (size_t rail = 0; path == "net" && rail < reading.statistics.number("rails"); ++rail)
        table.add_row(rail_row(fmt::format("rail{}", rail), reading, before));
    }
  }
  return table.str() + now.remarks;
}

}  // namespace

Exit top(const TopOptions& options) {
  Survey now = Survey::take(options.pids);
  if (options.format == "prometheus") {
    fputs(now.remarks.c_str(), stderr);
    fputs(to_prometheus(now).c_str(), stdout);
    return Exit::kSuccess;  // a host without a job is no failure to a collector
  }
  if (options.totals) fmt::print("{}", screen(now, nullptr));
  for (size_t shown = 1; !options.totals; ++shown) {
    std::this_thread::sleep_for(Seconds(options.interval));
    const Survey earlier = std::exchange(now, Survey::take(options.pids));
    const char* separator = isatty(STDOUT_FILENO) ? "\033[H\033[2J" : shown > 1 ? "\n" : "";
    fmt::print("{}{}", separator, screen(now, &earlier));
    check_errno(fflush(stdout), "writing the output");
    if (shown == options.screens) break;
  }
  return now.readings.empty() ? Exit::kUnavailable : Exit::kSuccess;
}

Exit dump(pid_t pid) {
  const std::string text = ask_process(pid, Question::kDescription);
  if (text.empty()) throw Unavailable(fmt::format("process {} told of no endpoint", pid));
  fmt::print("{}", text);
  return Exit::kSuccess;
}

}  // namespace netshm::tool
