// An optional part of the contract: records that the engine reads where they lie.
//
// A path that shares memory with its peer can cut the stream into *records*, each of which starts
// a cache line. The engine then delivers a whole run of short messages in one call and one pass.
#pragma once

#include <array>
#include <atomic>

#include "core/base/bytes.hpp"

namespace netshm {

/// A record starts on a line, and may run over the following ones.
struct alignas(kCacheLine) Line {
  /// 32 bits of *stamp*, 16 of size, and 16 of a type, which is 0 for bytes of the stream. The
  /// record is ready once its stamp is 1 more than the number of lines written before it. A short
  /// message and its flag thus share one cache miss.
  std::atomic<uint64_t> header;
  std::array<std::byte, kCacheLine - sizeof(uint64_t)> content;
};

constexpr uint32_t lines_for(size_t size) {
  return static_cast<uint32_t>((sizeof(uint64_t) + size + kCacheLine - 1) / kCacheLine);
}

/// Where a reader expects the next record.
struct RecordCursor {
  [[gnu::always_inline]] bool ready() const {
    return static_cast<uint32_t>(line->header.load(std::memory_order_relaxed)) == stamp;
  }
  [[gnu::always_inline]] void advance(uint32_t lines) {
    line += lines;
    stamp += lines;
  }

  const Line* line = nullptr;
  uint32_t stamp = 0;
};

/// The records from a cursor on, for as long as they are ready and hold bytes of the stream.
struct RecordRun {
  /// How far the reader prefetches. Any further, it would take lines that are yet to be written.
  static constexpr uint32_t kLinesAhead = 6;

  /// The content of the next record, if that is ready. Its first line may be read in any case.
  [[gnu::always_inline]] const std::byte* peek() {
    if (next.line >= stop) [[unlikely]]
      return nullptr;
    header = next.line->header.load(std::memory_order_acquire);
    if (static_cast<uint32_t>(header) != next.stamp) [[unlikely]]
      return nullptr;
    return next.line->content.data();
  }
  /// Whether that record is so many bytes of the stream. Any other type would add to the size.
  [[gnu::always_inline]] bool holds(size_t size) const {
    return likely(header >> 32 == size) &&
           (size <= sizeof(Line::content) || likely(lines_for(size) <= end - next.line));
  }
  [[gnu::always_inline]] void pop(size_t size) {
    next.advance(size <= sizeof(Line::content) ? 1 : lines_for(size));
    if (next.line < stop) [[likely]]
      __builtin_prefetch(next.line + kLinesAhead);
  }

  RecordCursor next;
  const Line* stop;     // no record that starts here or later belongs to the run
  const Line* end;      // of the memory
  uint64_t header = 0;  // as peek() has found it
};

}  // namespace netshm
