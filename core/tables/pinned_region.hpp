// A path that pins memory may keep a region's registration for many transfers. The registration
// serves only operations that name the region, by its descriptor or its key. A matching address
// proves nothing: an application's cache may keep a region open after its memory has been reused.
#pragma once

#include <atomic>

#include "core/base/io_list.hpp"

namespace netshm {

/// No path pins a buffer of up to this size, so its descriptor need not be looked at.
constexpr size_t kLongestUnpinned = 64 * kKiB;

/// A path's hold on the pages of a region. Once it is destroyed, no peer can read them.
class PinnedRegion {
 public:
  virtual ~PinnedRegion() = default;
  /// fi_mr_refresh: other pages may be at the region's addresses now.
  virtual void refresh() = 0;

  /// What fi_mr_desc gives.
  void* descriptor() const { return &descriptors_[static_cast<size_t>(id)]; }
  /// A call's descriptors may be null, or anything at all, since we do not ask for FI_MR_LOCAL.
  static RegionId named_by(const void* descriptor) {
    const size_t index = uintptr_t(descriptor) - uintptr_t(descriptors_.data());
    return index < descriptors_.size() ? RegionId(index) : RegionId::none;
  }
  /// The region that all `count` descriptors name, if any. The array is read only once the process
  /// has pinned a region, because other applications may pass an uninitialised pointer.
  static RegionId named_by(void* const* descriptors, size_t count) {
    const bool agree = in_use_.load(std::memory_order_relaxed) && descriptors && count > 0 &&
                       count <= limits::kIovecs &&
                       std::equal(descriptors + 1, descriptors + count, descriptors);
    return agree ? named_by(descriptors[0]) : RegionId::none;
  }

  const RegionId id;

 protected:
  explicit PinnedRegion(RegionId its_id) : id(its_id) { in_use_ = true; }

 private:
  static inline std::atomic<bool> in_use_;
  static inline std::array<std::byte, size_t{UINT16_MAX} + 1>
      descriptors_;  // only the addresses are used
};

}  // namespace netshm
