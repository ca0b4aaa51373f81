#pragma once

#include <algorithm>
#include <cmath>

#include "core/base/clock.hpp"

namespace netshm::net {

/// The window of TCP's CUBIC (RFC 9438) between losses: it returns quickly to where the last loss
/// was, lingers there, and then looks ever faster for more. It is never slower than Reno.
class Cubic {
 public:
  static constexpr double kDecrease = 0.7;

  /// There was a loss at a window of `bytes`.
  void restart(size_t bytes) {
    plateau_ = static_cast<float>(bytes);
    elapsed_ = {};
    shortfall_ = plateau_ * static_cast<float>(1 - kDecrease);
  }
  /// The window has come to `bytes` without a loss.
  void start_at_plateau(size_t bytes) {
    restart(bytes);
    shortfall_ = 0;
  }

  /// By how much `window` grows in the next round trip.
  size_t increase(size_t window, size_t segment, Duration round_trip) {
    elapsed_ += round_trip;
    const double scale = kPacketsPerCubicSecond * static_cast<double>(segment);
    const double since_plateau =
        std::chrono::duration<double>(elapsed_).count() - std::cbrt(shortfall_ / scale);
    const double curve = plateau_ + scale * since_plateau * since_plateau * since_plateau;
    const auto now = static_cast<double>(window);
    const double reno = static_cast<double>(segment) * (now < plateau_ ? kRenoIncrease : 1);
    return static_cast<size_t>(std::max(std::min(curve - now, now / 2), reno));
  }

 private:
  static constexpr double kPacketsPerCubicSecond = 0.4;
  // The RFC's 0.53, and a little more, which makes up for the round trips that we spend draining.
  static constexpr double kRenoIncrease = 0.65;

  Duration elapsed_{};  // in round trips in which the window was in use
  float plateau_ = 0;
  float shortfall_ = 0;  // below it, at the start
};

}  // namespace netshm::net
