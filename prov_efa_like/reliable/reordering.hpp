#pragma once

#include "prov_efa_like/reliable/flight.hpp"
#include "prov_efa_like/reliable/round_trip.hpp"

namespace netshm::net {

/// How far a path has been seen to reorder packets. The window widens at once to cover a late
/// packet, and narrows slowly while packets are lost and none is late.
class ReorderingWindow {
 public:
  LossThreshold threshold(const RoundTrip& round_trip) const {
    return {std::max(window_, round_trip.smoothed() / 8), window_ == 0s};
  }

  void learn(const Flight::Outcome& outcome, const RoundTrip& round_trip) {
    if (outcome.lateness > 0s) {
      const Duration widest = std::max(2 * round_trip.smoothed(), kWidestOnShortPath);
      window_ = std::min(std::max(window_, outcome.lateness * 3 / 2), widest);
      losses_ = 0;
    } else if (outcome.lost_packets > 0 && ++losses_ % kLossesForNarrowing == 0) {
      window_ = window_ > round_trip.smoothed() / 8 ? window_ / 2 : 0s;
    }
  }

 private:
  static constexpr Duration kWidestOnShortPath = 4ms;
  static constexpr uint32_t kLossesForNarrowing = 16;

  Duration window_{};
  uint32_t losses_ = 0;  // since a packet was last late
};

}  // namespace netshm::net
