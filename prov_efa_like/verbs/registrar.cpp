#include "prov_efa_like/verbs/registrar.hpp"

#include <bit>

#include "core/secret.hpp"

namespace netshm::net::verbs {
namespace {

constexpr unsigned kRemoteRead = IBV_ACCESS_REMOTE_READ;

uintptr_t start_of(MutableBytes memory) { return reinterpret_cast<uintptr_t>(memory.data()); }

/// Keys can be guessed, and devices reuse them, so it is the address that keeps other peers out. It
/// must lie in its huge page as the real one does.
uint64_t secret_address_for(MutableBytes memory) {
  constexpr uint64_t kHugePage = 2 * kMiB;
  return (random_word() >> 8) / kHugePage * kHugePage + start_of(memory) % kHugePage;
}

/// Nothing if `range_of` gives nothing for a part.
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

std::shared_ptr<void> Registrar::add_region(MutableBytes memory) {
  auto region = std::make_shared<Region>(Region{memory});
  std::unique_lock guard(mutex_);
  region->serial = ++last_serial_;
  const auto place =
      regions_.emplace(Regions::key_type(std::bit_width(memory.size()), start_of(memory)), region);
  guard.unlock();
  return {region.get(), [this, place](void*) { remove(place); }};
}

void Registrar::remove(Regions::iterator place) noexcept {
  std::unique_lock guard(mutex_);
  const std::shared_ptr<Registration> registration = std::move(place->second->whole.registration);
  regions_.erase(place);
  guard.unlock();
  // Here and not on the worker, so that once fi_close has returned no peer can read the memory.
  if (registration.use_count() == 1) registration->reset();
}

/// The newest, because an application's own cache may keep a region open after its memory has been
/// freed, and registers that address again once it is in new use.
std::shared_ptr<Registrar::Region> Registrar::region_of(MutableBytes part) const {
  std::shared_ptr<Region> newest;
  const uintptr_t start = start_of(part);
  for (int width = std::bit_width(part.size()); width <= 64; ++width) {
    const uintptr_t reach = width < 64 ? std::min(start, uintptr_t{1} << width) : start;
    auto next = regions_.lower_bound({width, start - reach});
    if (next == regions_.end()) break;
    for (; next != regions_.end() && next->first <= std::pair(width, start); ++next) {
      const Region& region = *next->second;
      const bool contains = start + part.size() <= start_of(region.memory) + region.memory.size();
      if (contains && (!newest || region.serial > newest->serial)) newest = next->second;
    }
  }
  return newest;
}

std::optional<DeviceRange> Registrar::find(MutableBytes part, Access access) {
  const std::lock_guard guard(mutex_);
  const std::shared_ptr<Region> region = region_of(part);
  if (!region || !region->whole.registration || (access == Access::target && !region->writable))
    return {};
  return DeviceRange{region->whole.registration,
                     region->whole.address + (part.data() - region->memory.data()), part.size()};
}

DeviceRange Registrar::try_registering(MutableBytes memory, unsigned access) const {
  const uint64_t address = access & kRemoteRead ? secret_address_for(memory) : start_of(memory);
  Registration registration(
      ibv_reg_mr_iova2(domain_, memory.data(), memory.size(), address, access));
  if (!registration) return {};
  return {worker_.adopt(std::move(registration)), address, memory.size()};
}

void Registrar::register_region_of(MutableBytes part) {
  std::unique_lock guard(mutex_);
  const std::shared_ptr<Region> region = region_of(part);
  if (!region || std::exchange(region->tried, true)) return;
  guard.unlock();
  DeviceRange whole = try_registering(region->memory, kLocalWrite | kRemoteRead);
  const bool writable = whole.registration != nullptr;
  if (!writable) whole = try_registering(region->memory, kRemoteRead);
  if (!whole.registration) {
    return log::info("a region of {} bytes cannot be registered whole, so each transfer is: {}",
                     region->memory.size(), error_name(errno));
  }
  guard.lock();
  region->whole = std::move(whole);
  region->writable = writable;
  guard.unlock();  // before a region that was closed meanwhile goes
}

DeviceRange Registrar::register_part(MutableBytes part, Access access) {
  register_region_of(part);
  if (std::optional<DeviceRange> known = find(part, access)) return std::move(*known);
  DeviceRange range = try_registering(part, access == Access::source ? kRemoteRead : kLocalWrite);
  if (range.registration) return range;
  fail(ENOMEM, "a buffer cannot be registered, so its bytes go in datagrams: {}",
       error_name(errno));
}

Pending<DeviceRanges> Registrar::start(const IoList& buffer, Access access,
                                       const std::shared_ptr<Doorbell>& doorbell) {
  if (auto known = ranges_of(buffer, [&](MutableBytes part) { return find(part, access); })) {
    auto outcome = std::make_shared<Outcome<DeviceRanges>>();
    outcome->value = std::move(*known);
    outcome->ended = true;
    return outcome;
  }
  return worker_.start(doorbell, [this, buffer, access] {
    return *ranges_of(buffer, [&](MutableBytes part) { return register_part(part, access); });
  });
}

}  // namespace netshm::net::verbs
