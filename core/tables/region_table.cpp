#include "core/tables/region_table.hpp"

#include <algorithm>

#include "core/base/limits.hpp"
#include "core/hmem/cuda.hpp"
#include "core/moved_memory.hpp"
#include "core/security/secret.hpp"

namespace netshm {

constexpr uint64_t kRemoteAccess = FI_REMOTE_READ | FI_REMOTE_WRITE;

class RegionTable::Region : public Fid<fid_mr> {
 public:
  Region(RegionTable& table, const fi_mr_attr& attr, Place place)
      : Fid(FI_CLASS_MR, attr.context), table_(table), domain_(&table.domain_) {
    const iovec memory = attr.iov_count > 0 ? attr.mr_iov[0] : iovec{};
    entry_.start = static_cast<std::byte*>(memory.iov_base);
    entry_.size = memory.iov_len;
    entry_.first_address = table.mode_ & FI_MR_VIRT_ADDR ? uintptr_t(memory.iov_base) : 0;
    entry_.access = attr.access & kRemoteAccess;
    entry_.place = place;
    mem_desc = hmem::descriptor_of(place);
    if (hmem::is_cuda(place)) allocation_ = cuda::inspect(memory.iov_base).allocation;
    // Before a path may pin the pages.
    if (table.moves_ && place == Place::host) moved_.emplace(bytes(), entry_.access != 0);
    offer_pages();

    const Lock::Guard guard(table.lock_);
    if (table.regions_.size() >= limits::kRegions) fail(FI_ENOSPC, "too many memory regions");
    key = attr.requested_key;
    if (table.mode_ & FI_MR_PROV_KEY) {
      do key = random_word();
      while (key == FI_KEY_NOTAVAIL || table.regions_.contains(key));
    }
    entry_.key = key;
    entry_.backing = backing();
    // Only remote access goes by key, so regions for local use may all ask for the same one.
    if (entry_.access == 0) return;
    if (key == FI_KEY_NOTAVAIL) fail(FI_EKEYREJECTED, "fi_mr_reg: FI_KEY_NOTAVAIL is no key");
    if (!table.regions_.emplace(key, this).second) {
      fail(FI_ENOKEY, "fi_mr_reg: the key {:#x} is in use", key);
    }
  }

  ~Region() override {
    if (entry_.access != 0) {
      {
        const Lock::Guard guard(table_.lock_);
        table_.regions_.erase(key);
      }
      table_.announce(key, true);
    }
    if (allocation_ != 0) table_.release_allocation(allocation_);
  }

  /// The caller holds the table's lock.
  std::optional<MrEntry> entry_for(const struct fid* endpoint) const {
    const bool restricted = table_.mode_ & FI_MR_ENDPOINT && !endpoints_.empty();
    if (restricted && std::ranges::find(endpoints_, endpoint) == endpoints_.end()) return {};
    return entry_;
  }

  /// Looks at the backing again, and returns whether it has changed. The same lock is held.
  bool review_backing() {
    const Backing now = backing();
    return std::exchange(entry_.backing, now) != now;
  }

  int bind(struct fid* other, uint64_t flags) override {
    const size_t kind = required(other, "bfid").fclass;
    auto* counter = object_behind<CounterFid>(other);
    if (counter) counter->follow_domain();
    {
      const Lock::Guard guard(table_.lock_);
      if (counter) {
        bind_counter(*counter, flags);
      } else if (kind == FI_CLASS_EP || kind == FI_CLASS_SEP) {
        endpoints_.push_back(other);
      } else {
        fail(FI_EINVAL, "fi_mr_bind: a region binds to counters and endpoints only");
      }
    }
    table_.announce(key, false);
    return 0;
  }

  int control(int command, void* argument) override {
    // A region is usable from the start. Only those who pin or map it need to hear of new pages.
    if (command == FI_REFRESH && pinned_) pinned_->refresh();
    if (command == FI_REFRESH && entry_.access != 0) table_.announce(key, false);
    if (command == FI_ENABLE || command == FI_REFRESH) return 0;
    if (command != FI_GET_RAW_MR) return Object::control(command, argument);
    const auto& raw = required(static_cast<struct fi_mr_raw_attr*>(argument), "attr");
    if (std::exchange(required(raw.key_size, "key_size"), sizeof key) < sizeof key) {
      return -FI_ETOOSMALL;
    }
    store(&required(raw.raw_key, "raw_key"), key);
    required(raw.base_addr, "base_addr") = entry_.first_address;
    return 0;
  }

 private:
  MutableBytes bytes() const { return {entry_.start, entry_.size}; }

  Backing backing() const {
    if ((moved_ && moved_->has_moved()) || table_.is_own_memory(bytes())) return Backing::ours;
    return table_.pages_stay_ ? Backing::stays : Backing::may_change;
  }

  void offer_pages() {
    if (!table_.pages_stay_ || !table_.on_allocated || entry_.place != Place::host) return;
    pinned_ = table_.on_allocated(bytes());
    if (!pinned_) return;
    entry_.pinned = pinned_->id;
    mem_desc = pinned_->descriptor();
  }

  void bind_counter(CounterFid& counter, uint64_t flags) {
    allow_flags(flags, kRemoteAccess, "fi_mr_bind");
    if ((flags & FI_REMOTE_WRITE && writes_) || (flags & FI_REMOTE_READ && reads_)) {
      fail(FI_EINVAL, "fi_mr_bind: the region already has a counter for these events");
    }
    if (flags & FI_REMOTE_WRITE) writes_ = Use(entry_.writes = &counter);
    if (flags & FI_REMOTE_READ) reads_ = Use(entry_.reads = &counter);
  }

  RegionTable& table_;
  Use<Object> domain_;
  std::optional<MovedMemory> moved_;
  MrEntry entry_;
  std::unique_ptr<PinnedRegion> pinned_;
  uint64_t allocation_ = 0;  // of CUDA memory
  Use<CounterFid> writes_;
  Use<CounterFid> reads_;
  std::vector<const struct fid*> endpoints_;
};

RegionTable::RegionTable(Object& domain, int mr_mode, const hmem::Locator* locator, bool moves)
    : domain_(domain),
      mode_(mr_mode == abi::kMrBasic ? FI_MR_VIRT_ADDR | FI_MR_PROV_KEY : mr_mode),
      pages_stay_(mr_mode == abi::kMrBasic || mr_mode & FI_MR_ALLOCATED),
      locator_(locator),
      moves_(moves) {}

int RegionTable::open(const fi_mr_attr& attr, uint64_t flags, fid_mr** out) {
  // Like libfabric's own providers, we ignore the reserved offset, and whatever is no more than a
  // hint among the flags and the access bits: LCI puts FI_RMA there.
  allow_flags(flags, ~(FI_RMA_PMEM | abi::kMrDmaBuf | abi::kMrSingleUse), "fi_mr_reg");
  if (attr.iov_count > 1)
    fail(FI_EINVAL, "fi_mr_reg: {} iovecs, but one is the limit", attr.iov_count);
  if (attr.iov_count > 0) {
    const iovec& memory = required(attr.mr_iov, "mr_iov");
    if (memory.iov_len > UINTPTR_MAX - uintptr_t(memory.iov_base)) {
      fail(FI_EINVAL, "fi_mr_reg: the range wraps around the address space");
    }
  }
  const Place place = locator_ ? locator_->of_region(attr, flags) : Place::host;
  return hand_out<Region>(out, *this, attr, place);
}

std::optional<MrEntry> RegionTable::find(uint64_t key, const fid* endpoint) {
  const Lock::Guard guard(lock_);
  const auto found = regions_.find(key);
  return found == regions_.end() ? std::nullopt : found->second->entry_for(endpoint);
}

void RegionTable::add_own_memory(MutableBytes memory) {
  const Lock::Guard guard(lock_);
  own_memory_.emplace(uintptr_t(memory.data()), memory.size());
}

void RegionTable::remove_own_memory(MutableBytes memory) {
  std::vector<uint64_t> changed;
  {
    const Lock::Guard guard(lock_);
    changed.reserve(regions_.size());
    own_memory_.erase(uintptr_t(memory.data()));
    for (const auto& [key, region] : regions_) {
      if (region->review_backing()) changed.push_back(key);
    }
  }
  // Peers' windows would go on showing the old pages, whatever comes to these addresses.
  for (const uint64_t key : changed) announce(key, false);
}

/// The caller holds the lock.
bool RegionTable::is_own_memory(MutableBytes memory) const {
  const auto after = own_memory_.upper_bound(uintptr_t(memory.data()));
  if (after == own_memory_.begin()) return false;
  const auto [start, size] = *std::prev(after);
  return uintptr_t(memory.data()) + memory.size() <= start + size;
}

void RegionTable::announce(uint64_t key, bool closed) {
  retry_until([&] {
    bool released = true;
    observers_.for_each(
        [&](Observer& observer) { released &= observer.region_changed(key, closed); });
    return released;
  });
}

void RegionTable::release_allocation(uint64_t allocation) {
  retry_until([&] {
    bool released = true;
    observers_.for_each(
        [&](Observer& observer) { released &= observer.release_allocation(allocation); });
    return released;
  });
}

}  // namespace netshm
