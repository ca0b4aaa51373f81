// Two ranks that repeat a step for as long as the duration asks.
//
// Neither looks at the clock or at a stop flag to decide when to end. The first rank announces a
// batch of so many steps, both run exactly that many, and it sizes the next batch from the last.
#pragma once

#include <utility>

#include "tools/bench/workload.hpp"

namespace netshm::tool {

class BatchWorkload : public Workload {
 public:
  Sample run(size_t size) final;

  // The parts of run(), for a Duel. Both ranks call them, and they need no driver.
  void begin(size_t size);
  /// Runs one batch that does not count.
  void warm_up();
  /// On the first rank, returns the first figures for this turn alone.
  std::vector<double> take_turn(Seconds duration);
  /// Covers the turns since its last call.
  Sample take_sample();
  /// Keeps the provider going while the rank waits for something else.
  virtual void idle() = 0;

 protected:
  explicit BatchWorkload(const Rank& rank) : rank_(rank) {}

  bool leads() const { return rank_.index == 0; }

  /// A word to or from the partner, outside the measured traffic.
  virtual void tell(uint64_t word) = 0;
  virtual uint64_t hear() = 0;
  /// Both ranks call these: for each size, and then for each batch.
  virtual void prepare(size_t size) = 0;
  virtual void before_batch() {}
  virtual void run_batch(size_t steps) = 0;
  /// The second rank calls this when it knows that the first has finished a batch.
  virtual void batch_ended() {}
  /// Leaves the batches since take_turn_values() out of all figures. A Duel needs both.
  virtual void forget_turn() {}
  /// Each of these covers the batches since its last call.
  virtual std::vector<double> take_turn_values() { return {}; }
  virtual std::vector<Figure> take_figures() = 0;
  virtual std::string take_path() { return ""; }
  virtual std::string entry() const = 0;

  const Rank& rank_;

 private:
  void lead_turn(Seconds duration);
  void follow();

  size_t next_steps_ = 1;
};

/// The median, the mean and the 99th percentile of times in nanoseconds, each divided by `legs`.
std::vector<Figure> time_figures(const std::vector<double>& times, int legs);

/// The time between the same points of successive steps.
class StepTimer {
 public:
  /// A step has so many `legs`, and the figures are for one of them.
  explicit StepTimer(int legs) : legs_(legs) {}

  /// Runs `start`, the clock and `finish` for each step. The clock is read while the operation is
  /// under way and the rank would only wait, so it adds nothing to the latency.
  void time(size_t steps, auto start, auto finish) {
    stamps_.resize(steps + 1);
    for (Clock::time_point& stamp : stamps_) {
      start();
      stamp = Clock::now();
      finish();
    }
    keep_intervals(1);
  }

  /// The same for steps that need no partner. One that is a mere load or store never waits, and
  /// takes no longer than the clock does, so such steps are timed in groups.
  void time_one_sided(size_t steps, auto start, auto finish) {
    if (!steps_are_brief_) return time(steps, start, finish);
    stamps_.resize(steps / kGroup + 2);
    for (Clock::time_point& stamp : stamps_) {
      for (size_t step = 0; step < kGroup; ++step) {
        start();
        finish();
      }
      stamp = Clock::now();
    }
    keep_intervals(kGroup);
  }

  /// The median and the mean of the steps since the last call.
  std::vector<double> take_turn_values();
  void forget_turn() { nanoseconds_.resize(turn_start_); }
  /// It starts afresh.
  std::vector<Figure> take_figures() {
    turn_start_ = 0;
    return time_figures(std::exchange(nanoseconds_, {}), legs_);
  }

 private:
  static constexpr size_t kGroup = 32;

  void keep_intervals(size_t steps_in_each);

  int legs_;
  std::vector<Clock::time_point> stamps_;
  std::vector<double> nanoseconds_;
  size_t turn_start_ = 0;
  bool steps_are_brief_ = false;
};

/// The rate and the bandwidth of operations of one size.
class StreamMeter {
 public:
  explicit StreamMeter(bool bandwidth_first) : bandwidth_first_(bandwidth_first) {}

  void add(size_t operations, Seconds elapsed);
  /// Ends a turn, which covers what was added since the last.
  std::vector<double> take_turn_values(size_t size);
  void forget_turn() { latest_ = {}; }
  /// Covers the turns since its last call.
  std::vector<Figure> take_figures(size_t size) { return figures_of(all_, size); }

 private:
  struct Sum {
    size_t operations = 0;
    Seconds elapsed{};
  };
  std::vector<Figure> figures_of(Sum& sum, size_t size) const;

  bool bandwidth_first_;
  Sum latest_;
  Sum all_;
};

}  // namespace netshm::tool
