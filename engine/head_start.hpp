#pragma once

#include <algorithm>

#include "peer_api/channel.hpp"

namespace netshm {

/// How much of a long message leaves with its RTS. A receiver that has posted no receive drops that
/// much, and is probably late for the next messages too. So the head start doubles with each
/// message as long as none is dropped, and a drop is followed by some messages without one.
class HeadStartPolicy {
 public:
  size_t for_next_message() {
    const int streak = std::exchange(streak_, std::min(streak_ + 1, kDoublings));
    return streak < 0 ? 0 : kLongestHeadStart >> (kDoublings - streak);
  }
  void on_dropped() { streak_ = std::max(std::min(streak_, 0) - kPause, -kLongestPause); }

 private:
  static constexpr int kDoublings = 3;
  static constexpr int kPause = 16;
  static constexpr int kLongestPause = 256;

  int streak_ = 0;
};

}  // namespace netshm
