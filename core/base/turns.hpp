// Threads that all post quickly through one lock take it in long turns.
//
// If the lock changes hands at every call, so do the cache lines that it guards. Now and then a
// thread that is about to take the lock from another therefore makes a trial: it waits, and counts
// the other's operations. While those come quickly, each handover waits, for at most kLongestWait.
// A thread that only polls, or posts rarely, fails the trial and keeps nobody waiting. Two threads
// with four peers get up to 2.7 times the rate; docs/reference/progress.md has the case that loses.
#pragma once

#include <atomic>

#include "core/base/clock.hpp"

namespace netshm {

/// This only delays threads, and the Lock excludes them. Its atomics may therefore lose updates.
class Turns {
 public:
  static constexpr Duration kLongestWait = 256us;
  static constexpr Duration kSample = 16us;
  static constexpr uint32_t kLeastWorkInSample = 40;
  /// Each trial that fails doubles the number of handovers before the next, up to this.
  static constexpr uint32_t kMostHandoversPerTrial = 1024;

  /// An operation has been posted.
  [[gnu::always_inline]] void note_work() { work_.store(work_.load(kRelaxed) + 1, kRelaxed); }

  /// A thread calls this before it takes the lock. `pause` spins for kSample.
  template <class Pause>
  void await(const void* thread, Pause&& pause) {
    if (thread_.load(kRelaxed) == thread) return;
    const uint32_t handovers = handovers_.load(kRelaxed) + 1;
    const uint32_t period = period_.load(kRelaxed);
    handovers_.store(handovers < period ? handovers : 0, kRelaxed);
    if (handovers >= period) {
      period_.store(wait(pause) ? 1 : std::min(2 * period, kMostHandoversPerTrial), kRelaxed);
    }
    thread_.store(thread, kRelaxed);
  }

 private:
  static constexpr auto kRelaxed = std::memory_order_relaxed;

  /// Returns whether the other thread kept posting quickly for all of kLongestWait.
  template <class Pause>
  bool wait(Pause& pause) {
    for (Duration waited{}; waited < kLongestWait; waited += kSample) {
      const uint32_t before = work_.load(kRelaxed);
      pause();
      if (work_.load(kRelaxed) - before < kLeastWorkInSample) return false;
    }
    return true;
  }

  std::atomic<uint32_t> work_ = 0;
  std::atomic<uint32_t> handovers_ = 0;
  std::atomic<uint32_t> period_ = kMostHandoversPerTrial;
  std::atomic<const void*> thread_ = nullptr;  // whose turn it is
};

}  // namespace netshm
