#include "tools/monitor/job_report.hpp"

#include <fmt/format.h>

#include <set>

#include "core/settings/spellings.hpp"
#include "tools/bench/sample.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

using Ranks = std::vector<const Process*>;

struct Measure {
  const char* name;
  double (*of)(const Process&);
  double least_gap;  ///< a smaller difference from the median is of no interest
  std::string (*format)(double);
  const char* when_high;
  const char* when_low;  ///< null if that is of no interest
};

std::string as_count(double value) { return fmt::format("{:.0f}", value); }

constexpr auto kMeasures = std::to_array<Measure>({
    {"seconds_waited", [](const Process& p) { return p.seconds_waited; }, 0.1,
     [](double value) { return fmt::format("{:.3g} s", value); }, "waited for {}",
     "waited for only {}, so the others may be waiting for it"},
    {"bytes", [](const Process& p) { return static_cast<double>(p.totals.bytes()); }, 1 << 20,
     [](double value) { return format_size(static_cast<uint64_t>(value)); }, "sent {}", nullptr},
    {"retransmissions",
     [](const Process& p) { return static_cast<double>(p.totals.retransmissions); }, 100, as_count,
     "sent {} datagrams again", nullptr},
    {"unexpected", [](const Process& p) { return static_cast<double>(p.totals.unexpected); }, 1000,
     as_count, "had {} unexpected messages", nullptr},
});

/// A rank stands out with more than twice the median, or less than half of it.
void find_outliers(const Measure& measure, Ranks ranks, std::vector<JobReport::Outlier>& outliers) {
  constexpr size_t kMostAtEachEnd = 3;
  std::ranges::stable_sort(ranks, {}, [&](const Process* each) { return measure.of(*each); });
  const auto add = [&](const Process* process, const Process* middle, const char* wording) {
    const double value = measure.of(*process);
    const double median = measure.of(*middle);
    const double gap = std::abs(value - median);
    if (gap <= std::min(value, median) || gap < measure.least_gap) return;
    outliers.push_back(
        {process, measure.name, value, median,
         fmt::format("{} on {} {} (the median is {})", process->name(), process->host,
                     fmt::format(fmt::runtime(wording), measure.format(value)),
                     measure.format(median))});
  };
  const size_t count = ranks.size();
  for (size_t i = 0; i < std::min(count / 2, kMostAtEachEnd); ++i) {
    if (measure.when_low) add(ranks[i], ranks[count / 2], measure.when_low);
    // Of two ranks, one is named.
    if (!measure.when_low || count > 2)
      add(ranks[count - 1 - i], ranks[(count - 1) / 2], measure.when_high);
  }
}

/// The hosts of the ranks for which `remark` has a text, and the first such text.
std::pair<std::string, std::string> hosts_with(const Ranks& ranks,
                                               std::string (*remark)(const Process&)) {
  std::set<std::string> hosts;
  std::string first;
  for (const Process* each : ranks) {
    const std::string text = remark(*each);
    if (first.empty()) first = text;
    if (!text.empty()) hosts.insert(each->host);
  }
  return {list_a_few({hosts.begin(), hosts.end()}), first};
}

std::string of_slow_nic(const Process& process) {
  const auto taken = process.nics.find(process.domain);
  if (taken == process.nics.end() || taken->second.speed == 0) return "";
  const auto fastest = std::ranges::max_element(process.nics, {}, [](const auto& each) {
    return each.second.is_card ? each.second.speed : 0;
  });
  if (!fastest->second.is_card || fastest->second.speed <= taken->second.speed) return "";
  return fmt::format(
      "the job took {0} ({1:g} Gb/s), though {2} has {3:g} Gb/s; try FI_NET_IFACE={2}",
      taken->first, static_cast<double>(taken->second.speed) / 1e9, fastest->first,
      static_cast<double>(fastest->second.speed) / 1e9);
}

std::string of_two_copies(const Process& process) {
  if (process.why_two_copies.empty()) return "";
  return fmt::format(
      "single copy between ranks is refused ({}), so long messages take two; set "
      "FI_SHM_PTRACER=yes "
      "under Yama, or let the container call process_vm_readv",
      process.why_two_copies);
}

std::string of_dropped_udp(const Process& process) {
  if (!process.has_lacked_udp || parse_switch(setting_text("FI_NET_TCP")) == true) return "";
  return "UDP did not reach a peer, so short messages took TCP too; let UDP through the firewall";
}

std::string of_loss(const Process& process) {
  // The datagrams are not counted, so this takes one for each message and each 1,400 bytes.
  const Totals& totals = process.totals;
  const uint64_t datagrams = totals.net.messages + totals.net.bytes / 1400;
  if (totals.retransmissions < std::max<uint64_t>(100, datagrams / 100)) return "";
  return "over 1% of the datagrams were sent again; look for drops at the NICs and switches, and "
         "raise net.core.rmem_max";
}

std::vector<JobReport::Advice> advice_for(const Ranks& ranks) {
  std::vector<JobReport::Advice> advice;
  for (const auto& [topic, remark] : {std::pair{"slow-nic", &of_slow_nic},
                                      {"two-copies", of_two_copies},
                                      {"no-udp", of_dropped_udp},
                                      {"loss", of_loss}}) {
    const auto [hosts, text] = hosts_with(ranks, remark);
    if (!text.empty()) advice.push_back({topic, fmt::format("on {}, {}", hosts, text)});
  }
  return advice;
}

}  // namespace

JobReport::JobReport(const Roster& roster) : totals(roster.totals()) {
  std::set<std::string> host_names;
  size_t expected = 0;
  size_t promised = 0;
  for (const Process& each : roster.processes()) {
    expected += each.has_had_endpoint();
    if (each.rank && each.has_had_endpoint()) promised = std::max(promised, each.rank->count);
    if (each.totals.contexts == 0) continue;
    ranks.push_back(&each);
    host_names.insert(each.host);
  }
  unheard = std::max({expected, promised, ranks.size()}) - ranks.size();
  hosts = host_names.size();
  if (ranks.empty()) return;

  std::ranges::stable_sort(
      ranks, {}, [](const Process* each) { return each->rank.value_or(JobRank{}).index; });
  const auto median = [&](double Process::*field) {
    std::vector<double> values;
    values.reserve(ranks.size());
    for (const Process* each : ranks) values.push_back(each->*field);
    return quantile(values, 0.5);
  };
  seconds = median(&Process::seconds);
  seconds_waited = median(&Process::seconds_waited);
  for (const Measure& measure : kMeasures) find_outliers(measure, ranks, outliers);
  advice = advice_for(ranks);
}

}  // namespace netshm::tool
