#pragma once

#include <vector>

#include "core/base/buffer.hpp"

namespace netshm::net {

struct Range {
  uint64_t begin;
  uint64_t end;
  size_t size() const { return end - begin; }
};

/// The bytes of a stream that came out of order: at most 4096 ranges, within kStreamWindow.
/// It holds no memory while there is no gap.
class Reassembly {
 public:
  bool empty() const { return ranges_.empty(); }
  /// Apart and rising.
  std::span<const Range> ranges() const { return ranges_; }

  /// Keeps `bytes`, or returns false for lack of room. `next` is the first undelivered byte.
  bool keep(BufferPool& pool, uint64_t next, uint64_t offset, Bytes bytes) noexcept;
  /// Forgets all before `next`, and returns contiguous bytes from there on, if any.
  Bytes advance_to(uint64_t next);

 private:
  void put(const Buffer& ring, uint64_t offset, Bytes bytes) const;
  Bytes run_at(uint64_t offset, uint64_t end) const;

  Buffer ring_;  // a byte's place is its offset modulo the size, a power of two
  std::vector<Range> ranges_;
};

}  // namespace netshm::net
