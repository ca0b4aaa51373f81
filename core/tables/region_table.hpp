// fi_mr(3). A region is an entry in its domain's table: nothing is pinned here, and one key serves
// every path.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "core/base/observers.hpp"
#include "core/hmem/locator.hpp"
#include "core/object.hpp"
#include "core/tables/pinned_region.hpp"

namespace netshm {

/// The part of a counter that a region needs.
class CounterFid : public Fid<fid_cntr> {
 public:
  virtual void count(bool succeeded) = 0;
  virtual void count_many(uint64_t successes) = 0;

  /// From now on it drives all endpoints of its domain, since any of them may move it.
  virtual void follow_domain() = 0;

 protected:
  using Fid::Fid;
};

/// What is known of the pages behind a region's addresses.
enum class Backing : uint8_t {
  may_change,  // the application may put others there, and we must follow
  stays,       // it has promised not to: FI_MR_ALLOCATED
  ours,        // they are in a file of the domain's allocator, or of MovedMemory
};

/// What a remote peer may do with a region. Contexts keep copies.
struct MrEntry {
  uint64_t key = 0;
  std::byte* start = nullptr;
  uint64_t size = 0;
  uint64_t first_address = 0;  // what a peer calls `start`
  uint64_t access = 0;         // none while the region is disabled
  CounterFid* writes = nullptr;
  CounterFid* reads = nullptr;
  Place place = Place::host;
  Backing backing = Backing::may_change;
  RegionId pinned = RegionId::none;

  void count(bool written) const {
    if (CounterFid* counter = written ? writes : reads) counter->count(true);
  }

  /// The memory behind a remote range, if all of it lies inside and allows `wanted`.
  [[gnu::always_inline]] std::optional<MutableBytes> locate(const fi_rma_iov& range,
                                                            uint64_t wanted) const {
    const uint64_t offset = range.addr - first_address;
    if ((access & wanted) != wanted || range.addr < first_address) return {};
    if (offset > size || range.len > size - offset) return {};
    return MutableBytes(reinterpret_cast<std::byte*>(uintptr_t(start) + offset), range.len);
  }
};

/// Thread-safe.
class RegionTable {
 public:
  class Observer {
   public:
    /// The copy of this key's MrEntry is stale. If `closed`, its memory must not be touched again:
    /// this then returns false, and is called again, while a local peer is at work there.
    virtual bool region_changed(uint64_t key, bool closed) = 0;
    /// As Transport::release_allocation.
    virtual bool release_allocation(uint64_t allocation) = 0;

   protected:
    ~Observer() = default;
  };

  /// Without a `locator` all regions are on the host. For `moves`, see MovedMemory.
  RegionTable(Object& domain, int mr_mode, const hmem::Locator* locator = nullptr,
              bool moves = false);

  int mode() const { return mode_; }
  int open(const fi_mr_attr& attr, uint64_t flags, fid_mr** out);
  /// The entry for access through `endpoint`, if there is one.
  std::optional<MrEntry> find(uint64_t key, const fid* endpoint);
  Observers<Observer>& observers() { return observers_; }

  /// The domain's allocator has mapped this memory, or is about to unmap it.
  void add_own_memory(MutableBytes memory);
  void remove_own_memory(MutableBytes memory);

  /// Hears of each region on the host whose pages stay (FI_MR_ALLOCATED). The region keeps the
  /// result. Set before the first is opened.
  std::function<std::unique_ptr<PinnedRegion>(MutableBytes)> on_allocated;

 private:
  class Region;

  bool is_own_memory(MutableBytes memory) const;
  void announce(uint64_t key, bool closed);
  void release_allocation(uint64_t allocation);

  Object& domain_;
  const int mode_;
  const bool pages_stay_;
  const hmem::Locator* const locator_;
  const bool moves_;
  Observers<Observer> observers_;  // its lock is taken before a context's, and lock_ after
  Lock lock_;
  std::unordered_map<uint64_t, Region*> regions_;
  std::map<uintptr_t, size_t> own_memory_;  // sizes, by start
};

}  // namespace netshm
