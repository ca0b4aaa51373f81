#pragma once

#include <algorithm>
#include <vector>

#include "core/base/assert.hpp"
#include "core/base/buffer.hpp"
#include "prov_efa_like/reliable/packet.hpp"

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
  bool keep(BufferPool& pool, uint64_t next, uint64_t offset, Bytes bytes) noexcept {
    Range added{offset, offset + bytes.size()};
    NETSHM_ASSERT(offset > next && added.end - next <= kStreamWindow);
    try {
      if (ranges_.size() >= kMostRanges) return false;
      if (added.end - next > ring_.size()) {
        const size_t size = std::min(BufferPool::footprint(2 * (added.end - next)), kStreamWindow);
        if (pool.in_use() + size > kMostReassemblyBytes) return false;
        Buffer larger = pool.take(size);
        for (Range range : ranges_) {
          for (Bytes run; range.size() > 0; range.begin += run.size()) {
            run = run_at(range.begin, range.end);
            put(larger, range.begin, run);
          }
        }
        ring_ = std::move(larger);
      }
      put(ring_, offset, bytes);
      const auto first = std::ranges::lower_bound(ranges_, added.begin, {}, &Range::end);
      const auto last = std::ranges::upper_bound(ranges_, added.end, {}, &Range::begin);
      if (first == last) {
        ranges_.insert(first, added);
      } else {
        *first = {std::min(first->begin, added.begin), std::max((last - 1)->end, added.end)};
        ranges_.erase(first + 1, last);
      }
      return true;
    } catch (const std::bad_alloc&) {
      return false;
    }
  }
  /// Forgets all before `next`, and returns contiguous bytes from there on, if any.
  Bytes advance_to(uint64_t next) {
    ranges_.erase(ranges_.begin(), std::ranges::upper_bound(ranges_, next, {}, &Range::end));
    if (ranges_.empty()) {
      ring_ = {};
      if (ranges_.capacity() > 8) ranges_ = std::vector<Range>();
      return {};
    }
    Range& first = ranges_.front();
    if (first.begin > next) return {};
    first.begin = next;
    return run_at(next, first.end);
  }

 private:
  static constexpr size_t kMostRanges = 4096;
  static constexpr size_t kMostReassemblyBytes =
      2 * kStreamWindow;  // of all connections that share a pool

  void put(const Buffer& ring, uint64_t offset, Bytes bytes) const {
    const size_t at = offset & (ring.size() - 1);
    const size_t first = std::min(bytes.size(), ring.size() - at);
    copy_bytes(ring.data() + at, bytes.first(first));
    copy_bytes(ring.data(), bytes.subspan(first));
  }
  Bytes run_at(uint64_t offset, uint64_t end) const {
    const size_t at = offset & (ring_.size() - 1);
    return {ring_.data() + at, std::min<size_t>(end - offset, ring_.size() - at)};
  }

  Buffer ring_;  // a byte's place is its offset modulo the size, a power of two
  std::vector<Range> ranges_;
};

}  // namespace netshm::net
