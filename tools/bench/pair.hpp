// Two ranks that repeat a step for as long as the duration asks.
//
// Neither looks at the clock or at a stop flag to decide when to end. The first rank announces a
// batch of so many steps, both run exactly that many, and it sizes the next batch from the last.
#pragma once

#include <functional>
#include <utility>

#include "tools/bench/endpoint.hpp"
#include "tools/bench/workload.hpp"

namespace netshm::tool {

class PairWorkload : public Workload {
 public:
  Sample run(size_t size) final;

 protected:
  PairWorkload(const Rank& rank, const Needs& needs, Endpoint::Config config);

  bool leads() const { return rank_.index == 0; }

  /// Both ranks call these for each size: once, and then for each batch.
  virtual void prepare(size_t size) = 0;
  virtual void run_batch(size_t steps) = 0;
  /// The second rank calls this when it knows that the first has finished a batch.
  virtual void batch_ended() {}
  /// The figures for the batches since the last call.
  virtual std::vector<Figure> take_figures() = 0;

  const Rank& rank_;
  Domain domain_;
  Endpoint endpoint_;
  std::vector<fi_addr_t> peers_;
  fi_addr_t partner_ = FI_ADDR_UNSPEC;

 private:
  void greet(fi_addr_t peer, bool first);
  void lead_for(Seconds duration);
  void follow();

  size_t next_steps_ = 1;
};

/// The median, the mean and the 99th percentile of times in nanoseconds, each divided by `legs`.
std::vector<Figure> time_figures(const std::vector<double>& times, int legs);

/// The time between the same points of successive steps.
class StepTimer {
 public:
  /// Runs `start`, the clock and `finish` for each step. The clock is read while the operation is
  /// under way and the rank would only wait, so it adds nothing to the latency.
  void time(size_t steps, auto start, auto finish) {
    stamps_.resize(steps + 1);
    for (Clock::time_point& stamp : stamps_) {
      start();
      stamp = Clock::now();
      finish();
    }
    keep_intervals();
  }

  /// It starts afresh.
  std::vector<Figure> take_figures(int legs) {
    return time_figures(std::exchange(nanoseconds_, {}), legs);
  }

 private:
  void keep_intervals();

  std::vector<Clock::time_point> stamps_;
  std::vector<double> nanoseconds_;
};

}  // namespace netshm::tool
