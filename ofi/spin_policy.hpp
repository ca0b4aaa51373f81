// Whether a blocking call polls for a while before it sleeps.
//
// To sleep and be woken takes some 10 to 20 us, and a local peer's answer often less than 1 us. But
// a spin is wasted if the thread is idle, and does harm if its peer is waiting for this very core.
// So each thread keeps an account: a spin costs its time, and one that succeeds earns the time of a
// sleep. A thread that is in debt sleeps at once, and tries a spin ever more rarely.
#pragma once

#include <algorithm>

#include "core/base/clock.hpp"

namespace netshm {

/// The decision alone, for one thread: it reads no clock and makes no system call.
class SpinPolicy {
 public:
  /// Long enough for a peer that sleeps to wake up and answer.
  static constexpr Duration kLongestSpin = 40us;

  /// Asked once in each call that has to wait.
  bool should_spin() {
    if (waits_to_skip_ == 0) return true;
    --waits_to_skip_;
    return false;
  }

  void spun(Duration time, bool succeeded) {
    // A thread that has lost its core meanwhile has not used all of that time.
    debt_ += std::min(time, kLongestSpin) - (succeeded ? kSleep : 0s);
    debt_ = std::clamp<Duration>(debt_, 0s, kMostDebt);
    if (debt_ == 0s) pause_ = 0;
    if (debt_ < kMostDebt) return;
    // Two sleepers start to answer each other quickly only after a slow answer or two.
    debt_ -= kLongestSpin;
    waits_to_skip_ = pause_ = std::clamp(4 * pause_, kShortestPause, kLongestPause);
  }

 private:
  static constexpr Duration kSleep = 10us;
  static constexpr Duration kMostDebt = 2 * kLongestSpin;
  static constexpr unsigned kShortestPause = 16;
  static constexpr unsigned kLongestPause = 1024;

  Duration debt_{};
  unsigned pause_ = 0;  // in waits
  unsigned waits_to_skip_ = 0;
};

}  // namespace netshm
