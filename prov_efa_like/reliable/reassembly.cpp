#include "prov_efa_like/reliable/reassembly.hpp"

#include <algorithm>

#include "core/base/assert.hpp"
#include "prov_efa_like/reliable/packet.hpp"

namespace netshm::net {

constexpr size_t kMostRanges = 4096;
constexpr size_t kMostReassemblyBytes = 2 * kStreamWindow;  // of all connections that share a pool

void Reassembly::put(const Buffer& ring, uint64_t offset, Bytes bytes) const {
  const size_t at = offset & (ring.size() - 1);
  const size_t first = std::min(bytes.size(), ring.size() - at);
  copy_bytes(ring.data() + at, bytes.first(first));
  copy_bytes(ring.data(), bytes.subspan(first));
}

Bytes Reassembly::run_at(uint64_t offset, uint64_t end) const {
  const size_t at = offset & (ring_.size() - 1);
  return {ring_.data() + at, std::min<size_t>(end - offset, ring_.size() - at)};
}

bool Reassembly::keep(BufferPool& pool, uint64_t next, uint64_t offset, Bytes bytes) noexcept {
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

Bytes Reassembly::advance_to(uint64_t next) {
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

}  // namespace netshm::net
