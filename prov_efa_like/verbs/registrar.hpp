#pragma once

#include <map>

#include "core/io_list.hpp"
#include "prov_efa_like/verbs/handles.hpp"
#include "prov_efa_like/verbs/worker.hpp"

namespace netshm::net::verbs {

/// A range of memory as the device knows it.
struct DeviceRange {
  std::shared_ptr<Registration> registration;
  uint64_t address = 0;
  size_t size = 0;

  const ibv_mr& keys() const { return **registration; }
};

/// The parts of an IoList that are not empty.
using DeviceRanges = std::array<DeviceRange, limits::kIovecs>;

/// Registers the application's buffers with the device. Thread-safe.
///
/// A buffer is registered for its one transfer, so that no registration outlives its pages. Where
/// it lies in a region whose pages stay, that region is registered instead: whole, at its first
/// transfer, and until it is closed.
class Registrar {
 public:
  enum class Access { source, target };

  Registrar(ibv_pd* domain, Worker& worker) : domain_(domain), worker_(worker) {}

  /// The pages behind `memory` stay the same for as long as the result lives.
  std::shared_ptr<void> add_region(MutableBytes memory);
  /// Known at once if all parts are in regions that have been registered.
  Pending<DeviceRanges> start(const IoList& buffer, Access access,
                              const std::shared_ptr<Doorbell>& doorbell);

 private:
  struct Region {
    MutableBytes memory;
    uint64_t serial = 0;
    bool tried = false;
    bool writable = false;
    DeviceRange whole;
  };
  /// By the bit width of the size, and then the start. That bounds the search for those that
  /// contain an address, however they overlap.
  using Regions = std::multimap<std::pair<int, uintptr_t>, std::shared_ptr<Region>>;

  void remove(Regions::iterator place) noexcept;
  std::shared_ptr<Region> region_of(MutableBytes part) const;
  std::optional<DeviceRange> find(MutableBytes part, Access access);
  void register_region_of(MutableBytes part);
  DeviceRange try_registering(MutableBytes memory, unsigned access) const;
  DeviceRange register_part(MutableBytes part, Access access);

  ibv_pd* const domain_;
  Worker& worker_;
  std::mutex mutex_;  // inside a context's lock, and never held during a call to the device
  Regions regions_;
  uint64_t last_serial_ = 0;
};

}  // namespace netshm::net::verbs
