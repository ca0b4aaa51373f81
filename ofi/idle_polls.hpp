#pragma once

#include <atomic>
#include <cstdint>

namespace netshm {

/// Counts the calls on one object that found nothing, and yields the core when the thread's
/// YieldPolicy or FI_NET_YIELD says so. Threads may race on the count, which need not be exact.
class IdlePolls {
 public:
  /// The caller holds no lock. `activity` is asked now and then for a number that changes whenever
  /// the object's endpoints send or receive anything, whether or not that completes an operation.
  template <class Activity>
  [[gnu::always_inline]] void note(Activity&& activity) {
    const unsigned left = left_.load(std::memory_order_relaxed);
    if (left <= 1) [[unlikely]]
      return consider_yielding(activity);
    left_.store(left - 1, std::memory_order_relaxed);
  }

 private:
  template <class Activity>
  [[gnu::noinline]] void consider_yielding(Activity activity) {
    const uint64_t now = activity();
    const bool worked = activity_.load(std::memory_order_relaxed) != now;
    activity_.store(now, std::memory_order_relaxed);
    left_.store(on_idle(worked), std::memory_order_relaxed);
  }
  /// Returns after how many more idle polls to call it again.
  static unsigned on_idle(bool worked) noexcept;

  std::atomic<unsigned> left_ = 1;
  std::atomic<uint64_t> activity_ = 0;
};

}  // namespace netshm
