#pragma once

#include <unordered_map>

#include "core/tables/pinned_region.hpp"
#include "prov_efa_like/verbs/handles.hpp"
#include "prov_efa_like/verbs/worker.hpp"

namespace netshm::net::verbs {

/// A range of memory as the device knows it.
struct DeviceRange {
  std::shared_ptr<Registration> registration;
  uint64_t address = 0;
  size_t size = 0;
  uint32_t key = 0;      // the rkey of a source, or the lkey of a target
  bool lasting = false;  // the registration is a whole region's, and outlasts the transfer
};

/// The parts of an IoList that are not empty.
using DeviceRanges = std::array<DeviceRange, limits::kIovecs>;

/// Registers the application's buffers with the device. Thread-safe.
///
/// A buffer is registered for one transfer, so that no registration outlives its pages. If the
/// operation names a memory region from add_region(), the whole region is registered instead, at
/// its first such transfer and until it is closed.
///
/// A peer that is told a source's key can read the whole registration. Therefore a source names its
/// region only in the response to an RMA read, whose initiator may read the whole region anyway.
class Registrar {
 public:
  enum class Access { source, target };

  Registrar(ibv_pd* domain, Worker& worker) : domain_(domain), worker_(worker) {}

  /// The pages behind `memory` stay the same for as long as the result lives. Null if there are too
  /// many regions.
  std::unique_ptr<PinnedRegion> add_region(MutableBytes memory);
  /// Starts to register the buffer. The result is known at once if its region is registered.
  Pending<DeviceRanges> start(const IoList& buffer, Access access,
                              const std::shared_ptr<Doorbell>& doorbell);
  /// Deregisters a source's ranges, except `lasting` ones, and waits for the device. This is slow.
  void revoke(const DeviceRanges& ranges);

 private:
  struct Region {
    struct Whole {
      bool tried = false;
      DeviceRange range;
    };

    Whole& whole(Access access) { return wholes[static_cast<size_t>(access)]; }

    MutableBytes memory;
    std::array<Whole, 2> wholes;
  };
  class Hold;

  void replace(RegionId id, std::shared_ptr<Region> fresh) noexcept;
  void revoke(const DeviceRange& range);
  std::shared_ptr<Region> region_of(RegionId id, MutableBytes part) const;
  std::optional<DeviceRange> find(RegionId id, MutableBytes part, Access access);
  void register_region(RegionId id, MutableBytes part, Access access);
  DeviceRange try_registering(MutableBytes memory, Access access) const;
  DeviceRange register_part(RegionId id, MutableBytes part, Access access);

  ibv_pd* const domain_;
  Worker& worker_;
  std::mutex mutex_;  // taken inside a context's lock; never held during a call to the device
  std::unordered_map<RegionId, std::shared_ptr<Region>> regions_;
  std::mutex revoking_;  // held while deregistering, so that a second caller waits for the first
};

}  // namespace netshm::net::verbs
