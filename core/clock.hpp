#pragma once

#include <chrono>
#include <ctime>

namespace netshm {

using namespace std::chrono_literals;

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

constexpr Time kNever = Time::max();
constexpr Time kAtOnce = Time{};

/// A libfabric timeout: milliseconds, and negative for none.
inline Time deadline_after(int timeout) {
  return timeout < 0 ? kNever : Clock::now() + std::chrono::milliseconds(timeout);
}

/// Waits for one descriptor to become readable. Returns false at the deadline or on a signal.
bool await_readable(int fd, Time deadline);

}  // namespace netshm
