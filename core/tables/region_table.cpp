#include "core/tables/region_table.hpp"

#include "core/base/log.hpp"
#include "core/security/secret.hpp"

namespace netshm {

RegionTable::RegionTable(int mr_mode)
    : mode_(mr_mode == abi::kMrBasic ? FI_MR_VIRT_ADDR | FI_MR_PROV_KEY : mr_mode),
      pages_stay_(mr_mode == abi::kMrBasic || mr_mode & FI_MR_ALLOCATED) {}

void RegionTable::add(Observer& observer) {
  const Lock::Guard guard(observers_lock_);
  observer.slot_ = std::ranges::find(observers_, nullptr) - observers_.begin();
  if (observer.slot_ == observers_.size()) observers_.emplace_back();
  observers_[observer.slot_] = &observer;
}

void RegionTable::remove(Observer& observer) {
  const Lock::Guard guard(observers_lock_);
  if (observer.slot_ < observers_.size() && observers_[observer.slot_] == &observer)
    observers_[observer.slot_] = nullptr;
}

std::optional<MrEntry> RegionTable::find(uint64_t key, const Observer& asker) {
  const Lock::Guard guard(lock_);
  const auto found = regions_.find(key);
  if (found == regions_.end()) return {};
  found->second.finders.insert(asker.slot_);
  return found->second.entry;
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
  if (regions_.contains(entry.key))
    fail(FI_ENOKEY, "fi_mr_reg: the key {:#x} is in use", entry.key);
  decltype(in_own_memory_) place;  // made first, as nothing may throw once the region is listed
  if (entry.backing == Backing::ours) place.emplace(uintptr_t(entry.start), entry.key);
  regions_.emplace(entry.key, Listed{entry});
  in_own_memory_.merge(place);
}

void RegionTable::set_counters(uint64_t key, EventCounter* writes, EventCounter* reads) {
  {
    const Lock::Guard guard(lock_);
    MrEntry& entry = regions_.at(key).entry;
    entry.writes = writes;
    entry.reads = reads;
  }
  announce(key);
}

void RegionTable::remove(uint64_t key) {
  decltype(regions_)::node_type removed;
  {
    const Lock::Guard guard(lock_);
    removed = regions_.extract(key);
    in_own_memory_.erase({uintptr_t(removed.mapped().entry.start), key});
  }
  announce(key, true, removed.mapped().finders);
}

void RegionTable::announce(uint64_t key) {
  Slots finders;
  {
    const Lock::Guard guard(lock_);
    if (const auto found = regions_.find(key); found != regions_.end())
      finders = found->second.finders;
  }
  announce(key, false, finders);
}

void RegionTable::announce(uint64_t key, bool closed, const Slots& finders) {
  retry_with(observers_lock_, [&] {
    bool done = true;
    for (const uint32_t slot : finders) {
      if (Observer* observer = observers_[slot]) done &= observer->region_changed(key, closed);
    }
    return done;
  });
}

void RegionTable::release_allocation(uint64_t allocation) {
  retry_with(observers_lock_, [&] {
    bool done = true;
    for (Observer* each : observers_) done &= !each || each->release_allocation(allocation);
    return done;
  });
}

void RegionTable::add_own_memory(MutableBytes memory) {
  const Lock::Guard guard(lock_);
  own_memory_.emplace(uintptr_t(memory.data()), memory.size());
}

void RegionTable::remove_own_memory(MutableBytes memory) {
  std::vector<uint64_t> changed;
  {
    const Lock::Guard guard(lock_);
    const auto start = uintptr_t(memory.data());
    const auto first = in_own_memory_.lower_bound({start, 0});
    const auto last = in_own_memory_.lower_bound({start + memory.size() + 1, 0});
    for (auto next = first; next != last; ++next) changed.push_back(next->second);
    own_memory_.erase(start);
    std::erase_if(changed, [this](uint64_t key) {
      MrEntry& entry = regions_.at(key).entry;
      return (entry.backing = backing_of(entry)) == Backing::ours;
    });
  }
  // Otherwise local peers would keep the old pages mapped, whatever comes to these addresses next.
  for (const uint64_t key : changed) announce(key);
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
