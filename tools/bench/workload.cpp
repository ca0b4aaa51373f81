#include "tools/bench/workload.hpp"

#include <fmt/format.h>

#include "tools/support/error.hpp"

namespace netshm::tool {
namespace {

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;

/// Ranks 2 and 3 are the idle peers of ranks 0 and 1.
Placement two_ranks(const Contender& contender, const Parameters&) {
  if (contender.idle_peer == Contender::IdlePeer::kNone) return {0, 1};
  return {0, 1, 0, 1};
}

}  // namespace

std::span<const Test> all_tests() {
  static const std::vector<Test> tests{
      {"latency",
       "half a round trip; for RMA and atomics, the whole operation",
       start_latency,
       two_ranks,
       {8, 4 * kKiB},
       0,
       true,
       true},
      {"sleeping",
       "latency with both ranks blocking in fi_cq_sread",
       start_sleeping,
       two_ranks,
       {8},
       0,
       true,
       true},
      {"rate",
       "operations a second, a window at a time",
       start_rate,
       two_ranks,
       {8},
       0,
       true,
       true},
      {"bandwidth",
       "the same, in bytes a second",
       start_bandwidth,
       two_ranks,
       {kMiB},
       0,
       true,
       true},
  };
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

}  // namespace netshm::tool
