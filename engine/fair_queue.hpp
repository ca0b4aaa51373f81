#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace netshm {

/// Shares a channel among classes of frames by their bytes, so that none starves another.
template <size_t kLanes>
class FairQueue {
 public:
  /// The lane to serve next, of those that are `ready`; kLanes if none is.
  size_t choose(const std::array<bool, kLanes>& ready) {
    size_t best = kLanes;
    for (size_t lane = 0; lane < kLanes; ++lane) {
      served_[lane] = std::max(served_[lane], floor_);  // an idle lane saves nothing up
      if (ready[lane] && (best == kLanes || served_[lane] < served_[best])) best = lane;
    }
    if (best < kLanes) floor_ = served_[best];
    return best;
  }
  void served(size_t lane, size_t bytes) { served_[lane] += bytes; }

 private:
  std::array<uint64_t, kLanes> served_{};
  uint64_t floor_ = 0;
};

}  // namespace netshm
