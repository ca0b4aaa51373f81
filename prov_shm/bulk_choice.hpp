#pragma once

#include <bit>

#include "core/base/timed_choice.hpp"
#include "peer_api/channel.hpp"

namespace netshm::shm {

/// Whether a long payload reaches a link's peer sooner through the pool, or by a single copy.
///
/// Through the pool each side copies all of it, and in a single copy each side copies half. But the
/// kernel pins every page, and lines that the application has just written cross between the cores'
/// caches several times. So the answer depends on the size, the cores and the application, and the
/// sender times its own part of each. For the pool that includes any wait for room, so a sender
/// that computes while its payloads wait comes back to the single copy, which needs nothing of it.
class BulkChoice {
 public:
  /// For a shorter payload a rendezvous always costs more than it saves.
  static constexpr size_t kShortest = 24 * kKiB + 1;

  static bool covers(size_t size) { return size >= kShortest && size <= kLongestFrame; }

  /// Asked once for each payload.
  bool chooses_pool(size_t size, Time now) {
    // In a stream of such long ones the two ways are close, and mixing them slows the single
    // copies.
    if (size > kLongestMixed && single_copies > 0) return false;
    TimedChoice& choice = choices_[class_of(size)];
    const bool pool = choice.chooses_second(kHandicap);
    choice.next();
    if (pool) pooled_ = {size, size, now};
    return pool;
  }
  /// Whether a payload for which it has chosen the pool is still being written.
  bool is_timing() const { return pooled_.left > 0; }
  void on_written(size_t bytes, Time now) {
    pooled_.left -= std::min(bytes, pooled_.left);
    if (pooled_.left == 0)
      choices_[class_of(pooled_.size)].on_timed(true, pooled_.size, now - pooled_.start);
  }
  void on_single_copy(size_t size, size_t bytes, Duration time) {
    if (covers(size)) choices_[class_of(size)].on_timed(false, bytes, time + kRendezvous);
  }

  uint32_t single_copies = 0;  // that the peer has been offered, and has not finished

 private:
  static constexpr size_t kLongestMixed = 256 * kKiB;
  // Through the pool we write twice the bytes, and the reader ends a little after us.
  static constexpr float kHandicap = 2.4F;
  // What a single copy's three frames add, which the sender cannot time apart from a late receive.
  static constexpr Duration kRendezvous = 1500ns;

  /// One for each power of two.
  static constexpr size_t class_of(size_t size) {
    return std::bit_width(size - 1) - std::bit_width(kShortest);
  }

  struct {
    size_t size = 0;
    size_t left = 0;
    Time start;
  } pooled_;
  std::array<TimedChoice, std::bit_width(kLongestFrame) - std::bit_width(kShortest)> choices_;
};

}  // namespace netshm::shm
