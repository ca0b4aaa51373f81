#include "tools/monitor/roster.hpp"

#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

constexpr size_t kMostProcesses = 1 << 20;
constexpr size_t kMostEndpoints = 1 << 22;
constexpr size_t kMostNics = 64;

Process from_hello(const Fields& hello) {
  Process process{
      .host = hello.text("host"), .version = hello.text("version"), .pid = hello.number("pid")};
  if (hello.has("rank")) process.rank = JobRank{hello.number("rank"), hello.number("ranks")};
  return process;
}

void add_totals(Process& process, const Fields& statistics) {
  process.totals += Totals::of_context(statistics);
  const auto raise = [&](double& seconds, const char* field) {
    seconds = std::max(seconds, static_cast<double>(statistics.number(field)) / 1e9);
  };
  raise(process.seconds, "age_ns");
  raise(process.seconds_waited, "wait_ns");  // each line has that of the whole process
  process.has_lacked_udp |= statistics.number("tcp.only_peers") > 0;
  if (statistics.number("net.tx_bytes") > 0 && !statistics.has("rails"))
    process.domain = statistics.text("domain");
}

}  // namespace

Totals Totals::of_context(const Fields& statistics) {
  const auto path = [&](const std::string& name) {
    return PathTotals{statistics.number(name + ".tx_messages"),
                      statistics.number(name + ".tx_bytes")};
  };
  Totals totals{
      .contexts = 1,
      .net = path("net"),
      .shm = path("shm"),
      .tcp_bytes = statistics.number("tcp.tx_bytes"),
      .retransmissions = statistics.number("net.retransmissions"),
      .received = statistics.number("net.rx_messages") + statistics.number("shm.rx_messages"),
      .unexpected = statistics.number("unexpected_total")};
  totals.shm.bytes += statistics.number("shm.mapped_read_bytes");  // which nobody has sent
  const std::vector<std::string> counts = split(statistics.text("tx_sizes"), ',');
  for (size_t i = 0; i < std::min(counts.size(), totals.sizes.size()); ++i)
    totals.sizes[i] = parse_number<uint64_t>(counts[i]).value_or(0);
  return totals;
}

Totals& Totals::operator+=(const Totals& other) {
  contexts += other.contexts;
  for (PathTotals Totals::*path : {&Totals::net, &Totals::shm}) {
    (this->*path).messages += (other.*path).messages;
    (this->*path).bytes += (other.*path).bytes;
  }
  tcp_bytes += other.tcp_bytes;
  retransmissions += other.retransmissions;
  received += other.received;
  unexpected += other.unexpected;
  for (size_t i = 0; i < sizes.size(); ++i) sizes[i] += other.sizes[i];
  return *this;
}

std::string Process::name() const {
  return rank ? "rank " + std::to_string(rank->index) : "process " + std::to_string(pid);
}

const Process* Roster::take(size_t caller, const std::string& kind, const Fields& fields) {
  if (kind == "hello" && processes_.size() < kMostProcesses)
    by_caller_[caller] = &processes_.emplace_back(from_hello(fields));
  const auto found = by_caller_.find(caller);
  if (found == by_caller_.end()) return nullptr;
  Process& process = *found->second;

  if (kind == "enabled") {
    ++process.open_endpoints;
    if (process.entry.empty()) process.entry = fields.text("entry");
    if (by_address_.size() < kMostEndpoints) by_address_[fields.text("address")] = {&process};
  } else if (kind == "closed") {
    process.open_endpoints -= process.open_endpoints > 0;
    const auto endpoint = by_address_.find(fields.text("address"));
    if (endpoint != by_address_.end() && endpoint->second.process == &process)
      endpoint->second.is_closed = !process.exits_by_signal;
  } else if (kind == "exit") {
    process.exits_by_signal = fields.number("by_signal") != 0;
  } else if (kind == "totals") {
    add_totals(process, fields);
  } else if (kind == "nic" && process.nics.size() < kMostNics) {
    process.nics[fields.text("name")] = {fields.number("speed"), fields.number("card") != 0};
  } else if (kind == "refusal") {
    process.last_refusal = fields.text("text");
  } else if (kind == "two-copies") {
    process.why_two_copies = fields.text("text");
  }
  return &process;
}

const Process* Roster::on_hangup(size_t caller) {
  const auto found = by_caller_.extract(caller);
  if (!found) return nullptr;
  found.mapped()->has_hung_up = true;
  return found.mapped();
}

Roster::Endpoint Roster::endpoint_at(const std::string& address) const {
  const auto found = by_address_.find(address);
  return found == by_address_.end() ? Endpoint{} : found->second;
}

Totals Roster::totals() const {
  Totals sum;
  for (const Process& each : processes_) sum += each.totals;
  return sum;
}

}  // namespace netshm::tool
