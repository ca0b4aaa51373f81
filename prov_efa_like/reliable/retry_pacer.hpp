#pragma once

#include <algorithm>

#include "core/base/clock.hpp"

namespace netshm::net {

/// Spaces out what one device repeats to peers that do not answer, so that thousands of silent
/// peers do not occupy a core. A few, or a short burst, are not held up.
class RetryPacer {
 public:
  /// A timeout of zero means never. Several retries must fit into it.
  explicit RetryPacer(Duration peer_timeout)
      : longest_(peer_timeout > 0s ? std::min(peer_timeout / 8, kLongestPause) : kLongestPause) {}

  /// The pause before a retry: `wanted`, or more if many wait, up to `bearable`.
  Duration pause(Duration wanted, Time now, Duration bearable = Duration::max()) {
    if (wanted < kShortestPaced) return wanted;
    busy_until_ = std::min(std::max(busy_until_, now) + kSpacing, now + kBurst + longest_);
    const Duration pause = std::max(wanted, std::min(busy_until_ - now - kBurst, bearable));
    // Long pauses end together, so that many retries share one wake-up.
    return pause < 2 * kGrain ? pause : pause - (now + pause).time_since_epoch() % kGrain;
  }

 private:
  static constexpr Duration kSpacing = 8ms;
  static constexpr Duration kBurst = 128 * kSpacing;
  static constexpr Duration kShortestPaced = 10ms;  // a quicker retry is a repair of a loss
  static constexpr Duration kLongestPause = 8s;
  static constexpr Duration kGrain = 100ms;

  const Duration longest_;
  Time busy_until_;
};

}  // namespace netshm::net
