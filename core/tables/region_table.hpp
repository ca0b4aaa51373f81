// The regions of a domain that peers may access, by key. One key serves every path. The fid_mr is
// in ofi/memory_region.cpp.
#pragma once

#include <boost/container/flat_set.hpp>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "core/base/abi.hpp"
#include "core/base/io_list.hpp"
#include "core/base/lock.hpp"

namespace netshm {

/// A counter, as regions and the engine see it. Thread-safe.
class EventCounter {
 public:
  virtual void count(bool succeeded) = 0;
  virtual void count_many(uint64_t successes) = 0;
  /// Wakes the threads that sleep on the counter, although its value has not changed. It is
  /// `for_room` if a call that has had -FI_EAGAIN may now succeed.
  virtual void wake_sleepers(bool for_room) = 0;

 protected:
  ~EventCounter() = default;
};

/// What is known of the pages behind a region's addresses.
enum class Backing : uint8_t {
  may_change,  // the application may map other pages there at any time
  stays,       // the application has promised to keep the pages: FI_MR_ALLOCATED
  ours,        // netshm has put them in a memfd: it allocated them, or moved them there
};

/// What a remote peer may do with a region. Contexts keep copies.
struct MrEntry {
  uint64_t key = 0;
  std::byte* start = nullptr;
  uint64_t size = 0;
  uint64_t first_address = 0;  // what a peer calls `start`
  uint64_t access = 0;         // FI_REMOTE_READ and FI_REMOTE_WRITE
  EventCounter* writes = nullptr;
  EventCounter* reads = nullptr;
  Place place = Place::host;
  bool moved = false;  // see RegionMove
  Backing backing = Backing::may_change;
  RegionId pinned = RegionId::none;

  void count(bool written) const {
    if (EventCounter* counter = written ? writes : reads) counter->count(true);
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
    /// The observer's copy of this key's MrEntry is stale. If `closed`, the memory must not be
    /// touched again. Returns false, to be called again, while a local peer is accessing it.
    virtual bool region_changed(uint64_t key, bool closed) = 0;
    /// Has local peers unmap this CUDA allocation. Returns false, to be called again, until then.
    virtual bool release_allocation(uint64_t allocation) = 0;

   protected:
    ~Observer() = default;

   private:
    friend RegionTable;
    uint32_t slot_ = 0;
  };

  explicit RegionTable(int mr_mode);

  int mode() const { return mode_; }
  /// Whether the application has promised not to put other pages behind a region: FI_MR_ALLOCATED.
  bool pages_stay() const { return pages_stay_; }
  /// Once remove() has returned, no thread is still calling the observer. It may be repeated.
  void add(Observer& observer);
  void remove(Observer& observer);
  /// Only those who have found a region are told of its changes, so idle endpoints cost nothing.
  std::optional<MrEntry> find(uint64_t key, const Observer& asker);

  /// Fills in what the mode decides: the key, the first address and the backing. An entry without
  /// remote access is not listed, so regions for local use may all ask for the same key.
  void add(MrEntry& entry);
  /// For an entry that add() has listed. Both wait until no context uses the old entry.
  void set_counters(uint64_t key, EventCounter* writes, EventCounter* reads);
  void remove(uint64_t key);
  /// Has contexts drop their copies of the entry, and local peers their mappings of the region.
  void announce(uint64_t key);
  /// Waits until no local peer has this CUDA allocation mapped.
  void release_allocation(uint64_t allocation);

  /// The domain's allocator has mapped this memory, or is about to unmap it.
  void add_own_memory(MutableBytes memory);
  void remove_own_memory(MutableBytes memory);

 private:
  /// A slot may have gone to another observer since, which is then told in vain.
  using Slots = boost::container::flat_set<uint32_t>;
  struct Listed {
    MrEntry entry;
    Slots finders;
  };

  Backing backing_of(const MrEntry& entry) const;
  void announce(uint64_t key, bool closed, const Slots& finders);

  const int mode_;
  const bool pages_stay_;
  Lock observers_lock_;               // it is taken before a context's lock, and lock_ after
  std::vector<Observer*> observers_;  // by slot; null for one that is free
  Lock lock_;
  std::unordered_map<uint64_t, Listed> regions_;
  std::map<uintptr_t, size_t> own_memory_;                  // sizes, by start
  std::set<std::pair<uintptr_t, uint64_t>> in_own_memory_;  // the starts and keys of such regions
};

}  // namespace netshm
