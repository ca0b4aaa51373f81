#pragma once

#include <algorithm>

#include "core/base/bytes.hpp"
#include "core/base/clock.hpp"

namespace netshm::net {

/// Bytes in a nanosecond.
using Rate = double;

inline size_t bytes_in(Duration time, Rate rate) {
  return static_cast<size_t>(rate * static_cast<double>(time.count()));
}
inline Duration time_for(size_t bytes, Rate rate) {
  return Duration(static_cast<Duration::rep>(static_cast<double>(bytes) / rate));
}

/// Spreads a window over its round trip, so that it does not hit the bottleneck's queue in one
/// piece. On a path of less than kCatchUp it holds nothing back.
class Pacer {
 public:
  /// What a sender that was idle may send at once.
  static constexpr size_t kFirstBurst = 96 * kKiB;

  /// When the next burst may leave.
  Time due() const { return due_; }
  void restart() {
    due_ = kAtOnce;
    unpaced_ = kFirstBurst;
  }
  void on_sent(size_t bytes, Rate rate, Time now) {
    const size_t free = std::min(bytes, unpaced_);
    unpaced_ -= free;
    if (free == bytes) return;
    due_ = std::min(std::max(due_, now - kCatchUp) + time_for(bytes - free, rate),
                    now + kLongestPause);
  }
  /// What is left of the first burst.
  size_t unpaced() const { return unpaced_; }

 private:
  static constexpr Duration kCatchUp = 1ms;  // a timer may be this late at no cost
  // The rate may rest on a round trip in which a job was suspended.
  static constexpr Duration kLongestPause = 200ms;

  Time due_;
  size_t unpaced_ = kFirstBurst;
};

}  // namespace netshm::net
