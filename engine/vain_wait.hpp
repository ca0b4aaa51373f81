#pragma once

#include <utility>

#include "core/base/clock.hpp"

namespace netshm {

/// The pauses between the network polls of an application that has no local traffic. A *wait* is a
/// run of empty polls, which ends with traffic or with a computation. A pause is at most an eighth
/// of its wait. Each poll reads the ticks, so one that comes after a computation is never left out.
///
/// An application that only spins gains nothing from a pause, and its message is delayed. One that
/// tests between small steps of work gains much. The latter's waits are long, so only an
/// application with long waits gets the full pauses.
class VainWait {
 public:
  bool has_pause() const { return pause_ > 0; }
  bool is_paused(uint64_t ticks) const { return ticks - paused_at_ < pause_; }
  void end_pause() { pause_ = 0; }
  void end() { ended_ = true; }

  void on_empty_poll(Time now, uint64_t ticks) {
    if (std::exchange(ended_, false) || now - polled_at_ > 2 * kLongestPause ||
        ticks < paused_at_) {
      // A moving average, which one long wait cannot carry far.
      usual_wait_ += (std::min(polled_at_ - began_, 4 * kLongWait) - usual_wait_) / 8;
      began_ = now;
      began_at_tick_ = ticks;
    }
    polled_at_ = now;
    paused_at_ = ticks;
    const Duration waited = now - began_;
    const Duration pause =
        std::min(usual_wait_ >= kLongWait ? waited / 8 : (waited - kLongWait) / 16, kLongestPause);
    // The wait so far tells the rate of the ticks, unless they have jumped.
    pause_ = pause > 0s ? std::min((ticks - began_at_tick_) / (waited / pause + 1), kMostTicks) : 0;
  }

 private:
  static constexpr Duration kLongWait = 40us;
  static constexpr Duration kLongestPause = 8us;
  static constexpr uint64_t kMostTicks = 50'000;  // of that pause, at the highest rate

  uint64_t paused_at_ = 0;  // these three in ticks
  uint64_t pause_ = 0;
  uint64_t began_at_tick_ = 0;
  Time began_;
  Time polled_at_;
  Duration usual_wait_{};
  bool ended_ = true;
};

}  // namespace netshm
