// The tests that `netshm bench` knows, and what each must provide.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "tools/bench/rank.hpp"
#include "tools/bench/sample.hpp"

namespace netshm::tool {

/// No job is meant to take more than this many times the duration that was asked for.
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
  enum class Kind {
    kTransfer,  ///< --op, --verify, neighbours and kinds of memory apply to these alone
    kRepeated,
    kOnce,  ///< it measures what first contact costs, so it has a single round
  };

  std::string_view name;
  std::string_view summary;
  Kind kind;
  std::unique_ptr<Workload> (*start)(const Rank&);
  Placement (*place)(size_t count);
  std::vector<size_t> sizes;        ///< the default; empty if the test has no size to choose
  size_t count = 0;                 ///< the default, if the test counts something
  bool duels = false;               ///< its workload is a BatchWorkload, which can take short turns
  bool takes_any_operation = true;  ///< or else tagged messages alone
  int timeouts = 1;  ///< a run may take so many times --timeout, as it has many parts
};

std::span<const Test> all_tests();
/// Throws UsageError.
const Test& find_test(std::string_view name);

/// The rank's part in its test, for its contender.
std::unique_ptr<Workload> start_workload(const Rank& rank);

/// The test's own ranks, and after them the idle peer of each, if the contender has those.
Placement place_ranks(const Contender& contender, const Parameters& parameters);

// These are in the folder "workloads".
std::unique_ptr<Workload> start_latency(const Rank& rank);
std::unique_ptr<Workload> start_sleeping(const Rank& rank);
std::unique_ptr<Workload> start_exchange(const Rank& rank);
std::unique_ptr<Workload> start_computing(const Rank& rank);
std::unique_ptr<Workload> start_rate(const Rank& rank);
std::unique_ptr<Workload> start_bandwidth(const Rank& rank);
std::unique_ptr<Workload> start_loaded(const Rank& rank);
std::unique_ptr<Workload> start_device_copy(const Rank& rank);
std::unique_ptr<Workload> start_flush(const Rank& rank);
std::unique_ptr<Workload> start_threads(const Rank& rank);
std::unique_ptr<Workload> start_incast(const Rank& rank);
std::unique_ptr<Workload> start_addresses(const Rank& rank);
std::unique_ptr<Workload> start_idle_peers(const Rank& rank);
std::unique_ptr<Workload> start_all_to_all(const Rank& rank);
std::unique_ptr<Workload> start_scale(const Rank& rank);
std::unique_ptr<Workload> start_barrier(const Rank& rank);
std::unique_ptr<Workload> start_allreduce(const Rank& rank);
std::unique_ptr<Workload> start_link_bytes(const Rank& rank);

}  // namespace netshm::tool
