// FI_SHM_MOVE_REGIONS: puts a memfd behind the pages of a large private region, at the same
// addresses and with the same content, so that local peers can map them.
//
// Only whole pages move, since the rest of a page is somebody else's. They move when no other open
// region touches them, and move back when the last one that does has closed: at those two moments
// no peer can be using them. A fork copies them, so that the child has its own, as it expects.
#pragma once

#include <cstdint>
#include <list>

#include "core/base/bytes.hpp"

namespace netshm {

/// Lives as long as a region. If the memory cannot move, it stays as it is, and the
/// log says why. Thread-safe.
class MovedMemory {
 public:
  static constexpr size_t kLeastSize = kMiB;

  struct Range {
    uintptr_t start;
    uintptr_t end;
    bool overlaps(const Range& other) const { return start < other.end && other.start < end; }
  };

  /// A region that is not `for_peers` only keeps its pages where they are, as they may be pinned.
  MovedMemory(MutableBytes region, bool for_peers);
  MovedMemory(const MovedMemory&) = delete;
  MovedMemory& operator=(const MovedMemory&) = delete;
  ~MovedMemory();

  /// Whether the region's whole pages have moved, for it or for an earlier region.
  bool has_moved() const { return has_moved_; }

 private:
  bool has_moved_ = false;
  std::list<Range>::iterator region_;
};

}  // namespace netshm
