#include "core/tables/region_table.hpp"

#include "core/base/log.hpp"
#include "core/security/secret.hpp"

namespace netshm {

RegionTable::RegionTable(int mr_mode)
    : mode_(mr_mode == abi::kMrBasic ? FI_MR_VIRT_ADDR | FI_MR_PROV_KEY : mr_mode),
      pages_stay_(mr_mode == abi::kMrBasic || mr_mode & FI_MR_ALLOCATED) {}

std::optional<MrEntry> RegionTable::find(uint64_t key) {
  const Lock::Guard guard(lock_);
  const auto found = regions_.find(key);
  return found == regions_.end() ? std::nullopt : std::optional(found->second);
}

void RegionTable::add(MrEntry& entry) {
  const Lock::Guard guard(lock_);
  if (regions_.size() >= limits::kRegions) fail(FI_ENOSPC, "too many memory regions");
  if (mode_ & FI_MR_PROV_KEY) {
    do entry.key = random_word();
    while (entry.key == FI_KEY_NOTAVAIL || regions_.contains(entry.key));
  }
  entry.first_address = mode_ & FI_MR_VIRT_ADDR ? uintptr_t(entry.start) : 0;
  entry.backing = backing_of(entry);
  if (entry.access == 0) return;
  if (entry.key == FI_KEY_NOTAVAIL) fail(FI_EKEYREJECTED, "fi_mr_reg: FI_KEY_NOTAVAIL is no key");
  if (!regions_.emplace(entry.key, entry).second) {
    fail(FI_ENOKEY, "fi_mr_reg: the key {:#x} is in use", entry.key);
  }
}

void RegionTable::set_counters(uint64_t key, EventCounter* writes, EventCounter* reads) {
  {
    const Lock::Guard guard(lock_);
    regions_.at(key).writes = writes;
    regions_.at(key).reads = reads;
  }
  announce(key, false);
}

void RegionTable::remove(uint64_t key) {
  {
    const Lock::Guard guard(lock_);
    regions_.erase(key);
  }
  announce(key, true);
}

/// Repeats the round until every observer has returned true in it.
void RegionTable::tell_observers(const auto& tell) {
  retry_until([&] {
    bool done = true;
    observers_.for_each([&](Observer& observer) { done &= tell(observer); });
    return done;
  });
}

void RegionTable::announce(uint64_t key, bool closed) {
  tell_observers([&](Observer& observer) { return observer.region_changed(key, closed); });
}

void RegionTable::release_allocation(uint64_t allocation) {
  tell_observers([&](Observer& observer) { return observer.release_allocation(allocation); });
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
    for (auto& [key, entry] : regions_) {
      const Backing now = backing_of(entry);
      if (std::exchange(entry.backing, now) != now) changed.push_back(key);
    }
  }
  // Otherwise local peers would keep the old pages mapped, whatever comes to these addresses next.
  for (const uint64_t key : changed) announce(key, false);
}

/// The caller holds the lock.
Backing RegionTable::backing_of(const MrEntry& entry) const {
  if (entry.moved) return Backing::ours;
  if (const auto after = own_memory_.upper_bound(uintptr_t(entry.start));
      after != own_memory_.begin()) {
    const auto [start, size] = *std::prev(after);
    if (uintptr_t(entry.start) + entry.size <= start + size) return Backing::ours;
  }
  return pages_stay_ ? Backing::stays : Backing::may_change;
}

}  // namespace netshm
