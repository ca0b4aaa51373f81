// The ranks of one contender, as the driver sees them.
#pragma once

#include <vector>

#include "tools/bench/channel.hpp"
#include "tools/bench/options.hpp"
#include "tools/bench/sample.hpp"

namespace netshm::tool {

/// The ranks stay alive, and asleep, between jobs, so that contenders can take short turns.
/// A team that has thrown is of no further use.
class Team {
 public:
  /// Starts the ranks, and waits until they have opened their endpoints.
  Team(const Contender& contender, const Parameters& parameters, const BenchOptions& options);
  ~Team();

  Sample run(size_t size);

 private:
  /// Relays gathers until every rank is done, and returns the first rank's answer.
  std::string serve();
  /// One frame from each rank. It throws as soon as any of them fails.
  std::vector<Frame> collect(Clock::time_point deadline);

  Seconds patience_;
  std::vector<Child> children_;
  std::vector<Channel> channels_;
  bool in_order_ = true;
};

}  // namespace netshm::tool
