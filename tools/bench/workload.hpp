// The tests that `netshm bench` knows, and what each must provide.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "tools/bench/rank.hpp"
#include "tools/bench/sample.hpp"

namespace netshm::tool {

/// No job takes more than this many times the duration that was asked for.
inline constexpr int kMostPhases = 8;

/// One rank's part in a test. Every rank is given the same sizes in the same order.
class Workload {
 public:
  virtual ~Workload() = default;
  /// Only the first rank's sample is reported.
  virtual Sample run(size_t size) = 0;
};

/// The site of each rank.
using Placement = std::vector<size_t>;

struct Test {
  std::string_view name;
  std::string_view summary;
  std::unique_ptr<Workload> (*start)(const Rank&);
  Placement (*place)(const Contender&, const Parameters&);
  std::vector<size_t> sizes;   ///< the default; empty if the test has no size to choose
  size_t count = 0;            ///< the default, if the test counts something
  bool any_operation = false;  ///< otherwise --op does not apply
  bool verifies = false;       ///< otherwise --verify is refused
  bool single_round = false;   ///< for a measure of what first contact costs
};

std::span<const Test> all_tests();
/// Throws UsageError.
const Test& find_test(std::string_view name);

// These are in the folder "workloads".
std::unique_ptr<Workload> start_latency(const Rank& rank);
std::unique_ptr<Workload> start_sleeping(const Rank& rank);
std::unique_ptr<Workload> start_rate(const Rank& rank);
std::unique_ptr<Workload> start_bandwidth(const Rank& rank);

}  // namespace netshm::tool
