#include "tools/bench/pair.hpp"

#include <algorithm>
#include <numeric>

namespace netshm::tool {
namespace {

constexpr size_t kPair = 2;
constexpr size_t kLongestBatch = 16384;  // keeps StepTimer's stamps in the cache

Endpoint::Config adapt(Endpoint::Config config, const Rank& rank) {
  const bool idle = rank.index >= kPair;
  const bool one_core = rank.sites()[0].core == rank.sites()[1].core;
  if (config.waiting == Waiting::kSpin && (idle || one_core)) config.waiting = Waiting::kYield;
  if (idle) config.memory = 0;
  config.on_gpu = !idle && rank.contender.on_gpu;
  config.forbid_shared_memory = idle && rank.contender.idle_peer == Contender::IdlePeer::kRemote;
  return config;
}

}  // namespace

PairWorkload::PairWorkload(const Rank& rank, const Needs& needs, Endpoint::Config config)
    : rank_(rank),
      domain_(rank, needs),
      endpoint_(domain_, adapt(config, rank)),
      peers_(meet_all(rank, domain_, endpoint_)) {
  if (rank.ranks > kPair) {
    greet(peers_[rank.index ^ kPair], rank.index < kPair);
    rank.barrier(endpoint_.idle());
  }
  if (rank.index < kPair) {
    partner_ = peers_[rank.index ^ 1];
    greet(partner_, leads());
  }
  rank.barrier(endpoint_.idle());
}

void PairWorkload::greet(fi_addr_t peer, bool first) {
  if (!first) endpoint_.hear();
  endpoint_.tell(peer, 0);
  if (first) endpoint_.hear();
}

Sample PairWorkload::run(size_t size) {
  Sample sample{.entry = domain_.entry()};
  if (rank_.index >= kPair) {
    rank_.barrier();
    return sample;
  }
  prepare(size);
  if (leads()) {
    const auto before = endpoint_.stats();
    next_steps_ = 1;
    lead_for(rank_.parameters.duration / 4);
    take_figures();  // of the warm-up
    lead_for(rank_.parameters.duration);
    sample.figures = take_figures();
    sample.path = path_between(before, endpoint_.stats());
    endpoint_.tell(partner_, 0);
    endpoint_.hear();
  } else {
    follow();
  }
  rank_.barrier(endpoint_.idle());
  return sample;
}

void PairWorkload::lead_for(Seconds duration) {
  const auto end = after(duration);
  for (bool more = true; more;) {
    endpoint_.tell(partner_, next_steps_);
    endpoint_.hear();
    const auto start = Clock::now();
    run_batch(next_steps_);
    const auto now = Clock::now();
    if (now - start < rank_.parameters.duration / 16) {
      next_steps_ = std::min(2 * next_steps_, kLongestBatch);
    }
    more = now < end;
  }
}

void PairWorkload::follow() {
  for (bool first = true;; first = false) {
    const uint64_t steps = endpoint_.hear();
    if (!first) batch_ended();
    endpoint_.tell(partner_, 0);
    if (steps == 0) break;
    run_batch(steps);
  }
  take_figures();
}

void StepTimer::keep_intervals() {
  for (size_t i = 1; i < stamps_.size(); ++i) {
    const std::chrono::duration<double, std::nano> interval = stamps_[i] - stamps_[i - 1];
    nanoseconds_.push_back(interval.count());
  }
}

std::vector<Figure> time_figures(const std::vector<double>& times, int legs) {
  if (times.empty()) return {};
  const double mean = std::reduce(times.begin(), times.end()) / static_cast<double>(times.size());
  return {{"median", quantile(times, 0.5) / legs, "ns"},
          {"mean", mean / legs, "ns"},
          {"p99", quantile(times, 0.99) / legs, "ns"}};
}

}  // namespace netshm::tool
