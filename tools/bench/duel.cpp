#include "tools/bench/duel.hpp"

#include <sched.h>

#include <algorithm>

namespace netshm::tool {
namespace {

constexpr Seconds kTurn(0.001);
constexpr int kMostTurns = 10'000;  // in a round, whose sample must fit a frame

}  // namespace

Duel::Side::Side(const Rank& host, const Contender& contender)
    : rank(host.as(contender)),
      workload(start_workload(rank)),
      batches(dynamic_cast<BatchWorkload&>(*workload)) {}

Duel::Duel(const Rank& rank) : rank_(rank) {
  sides_.emplace_back(rank, rank.contender);
  for (const Contender& rival : rank.rivals) sides_.emplace_back(rank, rival);
}

std::vector<Sample> Duel::run(size_t size) {
  for (Side& side : sides_) side.batches.begin(size);
  alternate_for(rank_.parameters.duration / 4);  // the warm-up
  return alternate_for(rank_.parameters.duration);
}

std::vector<Sample> Duel::alternate_for(Seconds duration) {
  const Seconds turn = std::max(kTurn, duration / kMostTurns);
  const auto end = after(duration * sides_.size());
  double before = measure_handoff();
  do {
    for (Side& side : sides_) {
      // The other contenders have filled the caches, and this one's progress thread may be active.
      if (sides_.size() > 1) side.batches.warm_up();
      side.turns.push_back({.values = side.batches.take_turn(turn)});
      // The message that ends a turn may not leave unless its sender goes on polling that provider.
      rank_.handoff->meet(rank_.index, idle_of(side));
    }
    const double now = measure_handoff();
    const bool steady = now > 0 && is_near(before) == is_near(now);
    for (Side& side : sides_) {
      side.turns.back().handoff = now;
      if (!steady) side.turns.pop_back();
    }
    before = now;
  } while (rank_.handoff->agree(rank_.index, Clock::now() < end, idle_of(sides_.back())));

  std::vector<Sample> samples;
  for (Side& side : sides_) {
    samples.push_back(side.batches.take_sample());
    samples.back().turns = std::exchange(side.turns, {});
  }
  return samples;
}

double Duel::measure_handoff() {
  return rank_.shares_its_core() ? 0 : rank_.handoff->measure(rank_.index);
}

Rank::Idle Duel::idle_of(Side& side) const {
  return [&side, yields = rank_.shares_its_core()] {
    side.batches.idle();
    if (yields) sched_yield();
  };
}

}  // namespace netshm::tool
