// When a thread that polls in vain gives up its core.
//
// With more ranks than cores, what a rank polls for must come from one that is not running, and the
// kernel would let it spin for milliseconds. With a core each, every sched_yield is wasted. Only a
// yield can tell the two apart, so a thread spins for a while first, and learns how long from what
// its yields did:
//
// - Nobody took the core: it spins twice as long next time, until yields cost next to nothing.
// - Somebody did: it spins for a small part of the time that it was away. Among ranks that poll,
//   that is no time at all. A busy stranger keeps the core for a whole time slice, and then the
//   thread spins long enough for an answer from another core.
#pragma once

#include <algorithm>

#include "core/base/clock.hpp"

namespace netshm {

/// The decision alone, for one thread: it reads no clock and makes no system call.
class YieldPolicy {
 public:
  /// Time enough to look at each of a client's queues once.
  static constexpr Duration kShortestSpin = 500ns;
  static constexpr Duration kLongestSpin = 128us;

  /// Asked after polls that found nothing. `worked` says whether anything was sent or received
  /// since the last time.
  bool should_yield(Time now, bool worked) {
    if (worked) idle_since_ = now;
    return now - idle_since_ >= spin_;
  }

  void yielded(Time left, Time returned, bool core_was_taken) {
    constexpr int kTimeAwayPerSpin = 32;
    const Duration spin = core_was_taken ? (returned - left) / kTimeAwayPerSpin : spin_ * 2;
    spin_ = std::clamp(spin, kShortestSpin, kLongestSpin);
    idle_since_ = returned;
  }

  /// How many empty polls may pass before it is asked again, as asking takes a look at the clock.
  /// A poll takes a microsecond at most.
  unsigned polls_between_questions() const {
    return static_cast<unsigned>(std::max<Duration>(spin_, 1us) / 1us);
  }

 private:
  Duration spin_ = kLongestSpin;
  Time idle_since_;
};

}  // namespace netshm
