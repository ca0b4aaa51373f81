// Whether a link's pooled bytes go through the caches, or past them.
//
// The reader's core still caches each line of the pool from its last use, and an ordinary store
// must take the line back. That is cheap between cores with a common cache. Between others, as on
// two dies of an EPYC, it takes several times as long as a non-temporal ("streaming") store.
// Neither a virtual machine nor a rank that is not pinned can tell which case holds, so the writer
// times a trial of each way now and then.
#pragma once

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include "core/base/bytes.hpp"
#include "core/base/clock.hpp"

namespace netshm::shm {

#ifdef __x86_64__
constexpr size_t kShortestStreamed = 1024;

/// `to` starts a line. The bytes are visible before any later store.
inline void copy_streaming(std::byte* to, Bytes from) {
  const size_t whole = from.size() / kCacheLine * kCacheLine;
  for (size_t at = 0; at < whole; at += sizeof(__m128i))
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at), load<__m128i>(&from[at]));
  copy_bytes(to + whole, from.subspan(whole));
  _mm_sfence();
}
inline void await_stores() { _mm_mfence(); }
#else
constexpr size_t kShortestStreamed = SIZE_MAX;
inline void copy_streaming(std::byte* to, Bytes from) { copy_bytes(to, from); }
inline void await_stores() {}
#endif

/// Decides how to write the next piece of kShortestStreamed bytes or more. The Outbox times it.
class StreamingChoice {
 public:
  static constexpr uint32_t kPiecesPerTrial = 64;

  bool is_trial() const { return pieces_ % kPiecesPerTrial == 0; }
  bool streams() const { return is_trial() ? pieces_ / kPiecesPerTrial % 2 == 0 : streaming_wins_; }

  /// Comes before next(), if is_trial().
  void on_trial(size_t bytes, Duration time) {
    const float sample = static_cast<float>(time.count()) / static_cast<float>(bytes);
    float& cost = streams() ? streamed_ : cached_;
    // A page fault or an interrupt only ever adds time, so one trial may raise the cost by half.
    cost = cost > 0 ? std::min(sample, cost * 1.5F) : sample;
    // Streaming must win by a margin, because the reader then has to fetch the bytes from memory.
    streaming_wins_ = streamed_ > 0 && cached_ > 1.75F * streamed_;
  }
  void next() { ++pieces_; }

 private:
  uint32_t pieces_ = 1;
  float cached_ = 0;  // nanoseconds for a byte; 0 before the first trial
  float streamed_ = 0;
  bool streaming_wins_ = false;
};

}  // namespace netshm::shm
