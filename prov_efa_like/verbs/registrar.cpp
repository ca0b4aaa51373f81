#include "prov_efa_like/verbs/registrar.hpp"

#include "core/security/secret.hpp"

namespace netshm::net::verbs {
namespace {

constexpr unsigned kRemoteRead = IBV_ACCESS_REMOTE_READ;
// Half of the ids stay free, so that the search for a free one is short.
constexpr size_t kMostRegions = 32768;

// Shared by the whole process, so that a descriptor from one domain names nothing in another.
std::atomic<uint16_t> last_region_id;

uintptr_t start_of(MutableBytes memory) { return reinterpret_cast<uintptr_t>(memory.data()); }

/// Keys can be guessed, and devices reuse them, so a random device address keeps other peers out.
/// That address must have the same offset within a huge page as the real one.
uint64_t secret_address_for(MutableBytes memory) {
  constexpr uint64_t kHugePage = 2 * kMiB;
  return (random_word() >> 8) / kHugePage * kHugePage + start_of(memory) % kHugePage;
}

/// Maps each part of the buffer by `range_of`. Returns nothing if that fails for any part.
std::optional<DeviceRanges> ranges_of(const IoList& buffer, const auto& range_of) {
  DeviceRanges ranges;
  for (size_t count = 0; const iovec& part : buffer.parts()) {
    if (part.iov_len == 0) continue;
    std::optional<DeviceRange> range =
        range_of(MutableBytes(static_cast<std::byte*>(part.iov_base), part.iov_len));
    if (!range) return {};
    ranges[count++] = std::move(*range);
  }
  return ranges;
}

}  // namespace

class Registrar::Hold final : public PinnedRegion {
 public:
  Hold(Registrar& registrar, RegionId its_id, MutableBytes memory)
      : PinnedRegion(its_id), registrar_(registrar), memory_(memory) {}
  ~Hold() override { registrar_.replace(id, nullptr); }

  void refresh() override { registrar_.replace(id, std::make_shared<Region>(Region{memory_})); }

 private:
  Registrar& registrar_;
  const MutableBytes memory_;
};

std::unique_ptr<PinnedRegion> Registrar::add_region(MutableBytes memory) {
  if (memory.size() <= kLongestUnpinned) return nullptr;
  std::unique_ptr<Hold> hold;  // its destructor takes the mutex
  const std::lock_guard guard(mutex_);
  if (regions_.size() == kMostRegions) return nullptr;
  auto id = RegionId::none;
  while (id == RegionId::none || regions_.contains(id)) id = RegionId(++last_region_id);
  hold = std::make_unique<Hold>(*this, id, memory);
  regions_.emplace(id, std::make_shared<Region>(Region{memory}));
  return hold;
}

/// Deregisters on the caller's thread and not on the worker, so that no peer can read the memory
/// once fi_close has returned. A null `fresh` removes the region.
void Registrar::replace(RegionId id, std::shared_ptr<Region> fresh) noexcept {
  std::unique_lock guard(mutex_);
  const auto place = regions_.find(id);
  if (place == regions_.end()) return;
  const DeviceRange source = std::move(place->second->whole(Access::source).range);
  const DeviceRange target = std::move(place->second->whole(Access::target).range);
  place->second = std::move(fresh);
  if (!place->second) regions_.erase(place);
  guard.unlock();
  revoke(source);
  if (target.registration.use_count() == 1) target.registration->reset();
}

void Registrar::revoke(const DeviceRange& range) {
  if (!range.registration) return;
  const std::lock_guard guard(revoking_);
  range.registration->reset();
}

void Registrar::revoke(const DeviceRanges& ranges) {
  for (const DeviceRange& range : ranges) {
    if (!range.lasting) revoke(range);
  }
}

/// Null unless the region `id` contains `part`. The caller holds the mutex.
std::shared_ptr<Registrar::Region> Registrar::region_of(RegionId id, MutableBytes part) const {
  const auto found = regions_.find(id);
  if (found == regions_.end()) return nullptr;
  const MutableBytes memory = found->second->memory;
  const bool holds = start_of(part) >= start_of(memory) &&
                     start_of(part) + part.size() <= start_of(memory) + memory.size();
  return holds ? found->second : nullptr;
}

std::optional<DeviceRange> Registrar::find(RegionId id, MutableBytes part, Access access) {
  const std::lock_guard guard(mutex_);
  const std::shared_ptr<Region> region = region_of(id, part);
  if (!region || !region->whole(access).range.registration) return {};
  DeviceRange range = region->whole(access).range;
  range.address += start_of(part) - start_of(region->memory);
  range.size = part.size();
  range.lasting = true;
  return range;
}

DeviceRange Registrar::try_registering(MutableBytes memory, Access access) const {
  const bool source = access == Access::source;
  const uint64_t address = source ? secret_address_for(memory) : start_of(memory);
  Registration registration(ibv_reg_mr_iova2(domain_, memory.data(), memory.size(), address,
                                             source ? kRemoteRead : kLocalWrite));
  if (!registration) return {};
  const uint32_t key = source ? registration->rkey : registration->lkey;
  return {worker_.adopt(std::move(registration)), address, memory.size(), key};
}

void Registrar::register_region(RegionId id, MutableBytes part, Access access) {
  std::unique_lock guard(mutex_);
  const std::shared_ptr<Region> region = region_of(id, part);
  if (!region || std::exchange(region->whole(access).tried, true)) return;
  guard.unlock();
  DeviceRange range = try_registering(region->memory, access);
  if (!range.registration) {
    return log::info("a region of {} bytes cannot be registered whole, so each transfer is: {}",
                     region->memory.size(), error_name(errno));
  }
  guard.lock();
  region->whole(access).range = std::move(range);
  guard.unlock();  // a region that was closed meanwhile must be destroyed outside the mutex
}

DeviceRange Registrar::register_part(RegionId id, MutableBytes part, Access access) {
  register_region(id, part, access);
  if (std::optional<DeviceRange> known = find(id, part, access)) return std::move(*known);
  DeviceRange range = try_registering(part, access);
  if (range.registration) return range;
  fail(ENOMEM, "a buffer cannot be registered, so its bytes go in datagrams: {}",
       error_name(errno));
}

Pending<DeviceRanges> Registrar::start(const IoList& buffer, Access access,
                                       const std::shared_ptr<Doorbell>& doorbell) {
  const RegionId id = buffer.region();
  if (auto known = ranges_of(buffer, [&](MutableBytes part) { return find(id, part, access); })) {
    auto outcome = std::make_shared<Outcome<DeviceRanges>>();
    outcome->value = std::move(*known);
    outcome->ended = true;
    return outcome;
  }
  return worker_.start(doorbell, [this, id, buffer, access] {
    return *ranges_of(buffer, [&](MutableBytes part) { return register_part(id, part, access); });
  });
}

}  // namespace netshm::net::verbs
