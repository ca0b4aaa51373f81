// The ranks of one contender, or of several that share them, as the driver sees them.
#pragma once

#include <optional>
#include <vector>

#include "tools/bench/channel.hpp"
#include "tools/bench/handoff.hpp"
#include "tools/bench/options.hpp"
#include "tools/bench/sample.hpp"

namespace netshm::tool {

/// Whether the contenders would run as a Duel. One contender may stand for both.
bool can_duel(const Contender& one, const Contender& other, const Parameters& parameters,
              const BenchOptions& options);

/// The ranks stay alive, and asleep, between jobs, so that contenders can take short turns.
/// A team that has thrown is of no further use.
class Team {
 public:
  /// Starts the ranks, and waits until they have opened their endpoints.
  Team(const std::vector<Contender>& contenders, const Parameters& parameters,
       const BenchOptions& options);
  ~Team();

  /// A sample for each contender.
  std::vector<Sample> run(size_t size);

 private:
  /// Relays gathers until every rank is done, and returns the first rank's answer.
  std::string serve();
  /// One frame from each rank. It throws as soon as any of them fails.
  std::vector<Frame> collect(Clock::time_point deadline);

  Seconds patience_;
  std::optional<Handoff> handoff_;
  std::vector<Child> children_;
  std::vector<Channel> channels_;
  bool in_order_ = true;
};

}  // namespace netshm::tool
