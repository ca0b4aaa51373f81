#include "tools/bench/workload.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "tools/support/error.hpp"

namespace netshm::tool {
namespace {

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;
constexpr size_t kMostRanks = 4096;
constexpr bool kDuels = true;
constexpr bool kMessagesOnly = false;

Placement single(size_t) { return {0}; }
Placement pair(size_t) { return {0, 1}; }

Placement many_to_one(size_t senders) {
  Placement sites(1 + senders, 1);
  sites[0] = 0;
  return sites;
}

Placement halves(size_t ranks) {
  Placement sites(ranks, 1);
  std::fill_n(sites.begin(), (ranks + 1) / 2, 0);
  return sites;
}

}  // namespace

std::span<const Test> all_tests() {
  using enum Test::Kind;
  // clang-format off
  static const std::vector<Test> tests{
      {"latency", "half a round trip; for RMA and atomics, the whole operation",
       kTransfer, start_latency, pair, {8, 4 * kKiB}, 0, kDuels},
      {"sleeping", "latency with both ranks blocking in fi_cq_sread",
       kTransfer, start_sleeping, pair, {8}},
      {"exchange", "both ranks post a receive, send, and wait for both",
       kTransfer, start_exchange, pair, {16 * kKiB}, 0, kDuels, kMessagesOnly},
      {"computing", "a blocking send whose receiver computes for 1 ms",
       kTransfer, start_computing, pair, {32 * kKiB}, 0, !kDuels, kMessagesOnly},
      {"rate", "operations a second, a window at a time",
       kTransfer, start_rate, pair, {8}, 0, kDuels},
      {"bandwidth", "the same, in bytes a second",
       kTransfer, start_bandwidth, pair, {kMiB}, 0, kDuels},
      {"loaded", "the round trip of 8 B beside an endless stream of messages to the same peer",
       kRepeated, start_loaded, pair, {kMiB}},
      {"device-copy", "the bandwidth of a bare copy within the GPU, without any provider",
       kRepeated, start_device_copy, single, {64 * kMiB}},
      {"flush", "until a window of messages has arrived, whose sender computes at once",
       kRepeated, start_flush, pair, {8}},
      {"threads", "the rate of one thread, and of two on one endpoint, two, or two contexts",
       kRepeated, start_threads, single, {8}},
      {"incast", "goodput and fairness of 32 senders into one small socket buffer",
       kRepeated, start_incast, many_to_one, {64 * kKiB}, 32},
      {"addresses", "memory for each of 1,000,000 address vector entries",
       kOnce, start_addresses, single, {}, 1'000'000},
      {"idle-peers", "heap, descriptors and the cost of a poll with 256 contacted, idle peers",
       kOnce, start_idle_peers, pair, {}, 256},
      {"all-to-all", "shared memory and descriptors of 256 unprivileged processes",
       kOnce, start_all_to_all, halves, {8}, 256},
      {"scale", "the cost of idle endpoints, peers, dead clients and other objects, and of ten times as many",
       kOnce, start_scale, pair, {}, 1270, false, true, 4},
      {"barrier", "the latency of fi_barrier on two ranks",
       kRepeated, start_barrier, pair, {}, 0, kDuels},
      {"allreduce", "the latency of fi_allreduce on two ranks",
       kRepeated, start_allreduce, pair, {8}, 0, kDuels},
      {"link-bytes", "what an allreduce among 8 ranks puts on the link between the sites",
       kRepeated, start_link_bytes, halves, {kMiB}, 8},
  };
  // clang-format on
  return tests;
}

const Test& find_test(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Test& test : all_tests()) {
    if (test.name == name) return test;
    names.push_back(test.name);
  }
  throw UsageError(fmt::format("there is no test '{}': choose {}", name, fmt::join(names, ", ")));
}

std::unique_ptr<Workload> start_workload(const Rank& rank) {
  const Test& test = find_test(rank.parameters.test);
  if (rank.contender.is_ucx() && !(test.kind == Test::Kind::kTransfer && test.duels)) {
    throw Unavailable("UCX takes part in latency, exchange, rate and bandwidth only");
  }
  return test.start(rank);
}

Placement place_ranks(const Contender& contender, const Parameters& parameters) {
  const Test& test = find_test(parameters.test);
  Placement sites = test.place(parameters.count);
  if (sites.size() > kMostRanks) {
    throw UsageError(fmt::format("'{}' starts at most {} processes", test.name, kMostRanks));
  }
  if (contender.on_gpu && test.kind != Test::Kind::kTransfer) {
    throw UsageError(fmt::format("the test '{}' takes no memory=cuda", test.name));
  }
  if (const auto modifiers = contender.traffic_modifiers();
      !modifiers.empty() && test.kind != Test::Kind::kTransfer) {
    throw UsageError(fmt::format("the test '{}' takes no {}", test.name, modifiers.front()));
  }
  if ((contender.more || contender.as_mpi || contender.touches) &&
      parameters.operation != Operation::kTagged) {
    throw UsageError("'more', 'mpi' and 'touch' are for tagged messages only");
  }
  if (contender.idle_peer == Contender::Neighbour::kNone) return sites;
  if (test.kind != Test::Kind::kTransfer) {
    throw UsageError(fmt::format("the test '{}' takes no idle= peer", test.name));
  }
  sites.insert(sites.end(), {0, 1});
  return sites;
}

}  // namespace netshm::tool
