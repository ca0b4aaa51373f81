#pragma once

#include "core/base/timed_choice.hpp"
#include "prov_shm/copy.hpp"

namespace netshm::shm {

/// Decides in which way a link's next piece is copied into the pool. The Outbox times some pieces.
class CopyChoice {
 public:
  struct Plan {
    CopyWay way;
    bool timed;
  };

  /// A piece `may_stream` if its reader is far, and its lines are not in our cache.
  [[gnu::always_inline]] Plan plan(size_t size, bool may_stream) {
    // A stream of short pieces is always fastest past the caches, although a timed one is not: the
    // timing waits for stores that would otherwise overlap with the next call.
    if (may_stream && size >= kShortestStreamed && size < kShortestLong)
      return {CopyWay::streaming, false};
    if (size <= kLongestByLibrary) return {CopyWay::string, false};
    const bool timed = ++pieces_ % kPiecesPerSample == 0;
    const auto second = [timed](const TimedChoice& choice, float handicap) {
      return timed ? choice.chooses_second(handicap) : choice.favours_second(handicap);
    };
    if (may_stream && second(streaming_, kStreamingHandicap)) return {CopyWay::streaming, timed};
    return {second(cached_[size >= kShortestLong], 1) ? CopyWay::vectors : CopyWay::string, timed};
  }
  /// Follows each plan that is `timed`.
  void on_timed(size_t size, bool may_stream, CopyWay way, Duration time) {
    TimedChoice& cached = cached_[size >= kShortestLong];
    const bool streamed = way == CopyWay::streaming;
    const bool vectors = way == CopyWay::vectors;
    if (may_stream) {
      // Streaming competes with the better of the other two.
      if (streamed || vectors == cached.favours_second()) streaming_.on_timed(streamed, size, time);
      streaming_.next();
    }
    if (streamed) return;
    cached.on_timed(vectors, size, time);
    cached.next();
  }

 private:
  static constexpr size_t kShortestStreamed = kKiB;
  static constexpr size_t kShortestLong = 8 * kKiB;
  static constexpr uint32_t kPiecesPerSample = 16;
  // It must win by a margin, because the reader then has to fetch the bytes from memory.
  static constexpr float kStreamingHandicap = 1.2F;

  uint32_t pieces_ = 0;
  std::array<TimedChoice, 2> cached_;  // string or vectors, for short pieces and for long ones
  TimedChoice streaming_;              // through the caches or past them, for long pieces
};

}  // namespace netshm::shm
