#pragma once

#include <algorithm>
#include <array>

#include "core/base/clock.hpp"

namespace netshm {

/// Chooses the quicker of two ways to move bytes, from the times that its owner reports. Now and
/// then it tries the slower one again, as the costs may have changed. It starts with a trial of the
/// first.
class TimedChoice {
 public:
  /// Whether the second way is the quicker, or its cost is unknown. `handicap` multiplies that
  /// cost.
  bool favours_second(float handicap = 1) const {
    return costs_[1] == 0 || costs_[1] * handicap < costs_[0];
  }
  /// The same, for a use that will be timed.
  bool chooses_second(float handicap = 1) const {
    // A few in a row, since the first finds the caches cold.
    const bool tries_other = uses_ % (uses_ < kUsesToLearn ? 4 * kTrial : kTrialPeriod) < kTrial;
    return favours_second(handicap) != tries_other;
  }
  /// Moves on to the next use. The time of this one may be reported later, or never.
  void next() { ++uses_; }
  void on_timed(bool second, size_t bytes, Duration time) {
    float& cost = costs_[second];
    const float sample = static_cast<float>(time.count()) / static_cast<float>(bytes);
    // An interrupt or a page fault makes a sample too high, but nothing makes it too low.
    cost = cost == 0       ? sample
           : sample < cost ? (cost + sample) / 2
                           : std::min(sample, cost * 1.05F);
  }

 private:
  static constexpr uint32_t kTrial = 4;
  static constexpr uint32_t kUsesToLearn = 128;
  static constexpr uint32_t kTrialPeriod = 512;

  std::array<float, 2> costs_{};  // nanoseconds for a byte, or 0 if unknown
  uint32_t uses_ = 0;
};

}  // namespace netshm
