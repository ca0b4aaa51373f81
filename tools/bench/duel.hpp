// Contenders in one pair of processes, which take turns of about a millisecond.
//
// The speed of a machine drifts, most of all when its cores gain or lose a common cache. So only
// neighbouring turns can be compared. Each turn records the *hand-off*: how long a cache line then
// took from one core to the other, which tells "near" cores, with a common cache, from "far" ones.
#pragma once

#include <list>
#include <memory>
#include <vector>

#include "tools/bench/batches.hpp"

namespace netshm::tool {

class Duel {
 public:
  /// Starts the test for the rank's contender, and for each of its rivals.
  explicit Duel(const Rank& rank);

  /// One round: a sample for each contender, in that order.
  std::vector<Sample> run(size_t size);

 private:
  struct Side {
    Side(const Rank& host, const Contender& contender);

    Rank rank;
    std::unique_ptr<Workload> workload;
    BatchWorkload& batches;
    std::vector<Turn> turns;
  };

  /// Gives each contender about that long.
  std::vector<Sample> alternate_for(Seconds duration);
  /// 0 if there is nothing to measure.
  double measure_handoff();
  Rank::Idle idle_of(Side& side) const;

  const Rank& rank_;
  std::list<Side> sides_;
};

}  // namespace netshm::tool
