#pragma once

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <ctime>

namespace netshm {

using namespace std::chrono_literals;

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

constexpr Time kNever = Time::max();
constexpr Time kAtOnce = Time{};

/// A count that rises evenly, at a rate of its own. It is read in half the time of the clock, as it
/// does not wait for earlier instructions. It may jump when the thread moves to another core.
inline uint64_t read_ticks() {
#ifdef __x86_64__
  return __builtin_ia32_rdtsc();
#else
  return Clock::now().time_since_epoch().count();
#endif
}

/// Converts a libfabric timeout, which is in milliseconds, and negative for none.
inline Time deadline_after(int timeout) {
  return timeout < 0 ? kNever : Clock::now() + std::chrono::milliseconds(timeout);
}

/// How long we have waited for a peer, without the time in which this process did not run. A job
/// that is suspended and resumed must not find that all its timeouts have passed.
class Patience {
 public:
  explicit Patience(Time now = {}) : last_look_(now) {}

  /// A running process calls this at least once in each `period`. A longer gap between two calls
  /// means that the process was stopped, and counts as one period.
  Duration waited(Time now, Duration period) {
    waited_ += std::clamp(now - last_look_, Duration::zero(), period);
    last_look_ = now;
    return waited_;
  }
  /// Up to the last look.
  Duration waited() const { return waited_; }

 private:
  Time last_look_;
  Duration waited_{};
};

/// Waits for one descriptor to become readable. Returns false at the deadline or on a signal.
bool await_readable(int fd, Time deadline);

/// The same under the signal mask `mask`, if there is one, and with ppoll's result. pthread_cancel
/// can end the thread here, so the caller must hold no lock.
int await_readable_cancellably(int fd, Time deadline, const sigset_t* mask);

}  // namespace netshm
