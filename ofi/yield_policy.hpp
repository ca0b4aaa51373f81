// When a thread that polls in vain gives up its core.
//
// With more ranks than cores, a rank often polls for a message from a rank that is not running, and
// the kernel would let it spin for milliseconds. With a core for each rank, every sched_yield is
// wasted. Only a yield can tell the two cases apart. So a thread spins for a while before it
// yields, and learns how long from its last yield:
//
// - If no other thread took the core, it spins twice as long next time.
// - Otherwise it spins for a small fraction of the time that it was away. Another polling rank
//   yields back at once, which leaves almost no spin. An unrelated busy process keeps the core for
//   a whole time slice, which leaves a spin long enough for an answer from another core.
#pragma once

#include <algorithm>

#include "core/base/clock.hpp"

namespace netshm {

/// The decision alone, for one thread: it reads no clock and makes no system call.
class YieldPolicy {
 public:
  /// Long enough for an application to read each of its queues once.
  static constexpr Duration kShortestSpin = 500ns;
  static constexpr Duration kLongestSpin = 128us;

  /// Asked after polls that found nothing. `worked` says whether anything was sent or received
  /// since the last time.
  bool should_yield(Time now, bool worked) {
    if (worked) idle_since_ = now;
    return now - idle_since_ >= spin_;
  }

  /// In place of a yield, if the core was taken during the spin. The application may be yielding by
  /// itself, and a second yield for each of its own would double the cost of a test.
  void spin_again(Time now) { idle_since_ = now; }

  void yielded(Time left, Time returned, bool core_was_taken) {
    constexpr int kTimeAwayPerSpin = 32;
    const Duration spin = core_was_taken ? (returned - left) / kTimeAwayPerSpin : spin_ * 2;
    spin_ = std::clamp(spin, kShortestSpin, kLongestSpin);
    idle_since_ = returned;
  }

  /// How many empty polls may pass before should_yield() is asked again, since asking costs a read
  /// of the clock. It assumes that a poll takes at most a microsecond.
  unsigned polls_between_questions() const {
    return static_cast<unsigned>(std::max<Duration>(spin_, 1us) / 1us);
  }

 private:
  Duration spin_ = kLongestSpin;
  Time idle_since_;
};

}  // namespace netshm
