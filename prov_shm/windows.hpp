#pragma once

#include <list>

#include "core/settings/settings.hpp"
#include "peer_api/window.hpp"
#include "prov_shm/control.hpp"
#include "prov_shm/lifeline.hpp"
#include "prov_shm/link.hpp"

namespace netshm::shm {

/// The limit for one link, in each direction. peer_api/window.hpp explains windows and gates.
constexpr size_t kMostWindows = 64;

/// The initiator's side of mapped regions: one link's windows on its peer's regions.
///
/// A *miss* is an access to a region that has no window, and so goes as a frame. After enough
/// misses we ask for a window, without waiting for the answer. A request costs the peer about as
/// much as a thousand accesses, so each one doubles the misses that the next needs: a job's first
/// regions are mapped at once, and regions that are registered for one transfer cost nothing.
class Windows final : public InitiatorWindows {
 public:
  /// `setting` is FI_SHM_MAP_REGIONS.
  Windows(Link& link, MappedFiles setting) : link_(link), setting_(setting) {}

  const Window* find(uint64_t key) noexcept override;
  void announce_access(const Window& window) noexcept override;

  /// Handles the control messages about windows, and ignores the rest. It drops an unusable offer.
  void hear(const ControlMessage& message, const Descriptor& file) noexcept;
  void clear();

 private:
  struct Mapped {
    Window window;
    Mapping mapping;
  };
  struct Missed {
    uint64_t key = 0;
    uint32_t until_request = 0;  // 0 if the entry is unused
    uint32_t repeat_after = 0;
  };

  Missed& entry_for(uint64_t key);
  void note_miss(uint64_t key);
  void take(const WindowOffer& offer, const Descriptor& file);
  void map(const WindowOffer& offer, const Descriptor& file);
  void drop(uint64_t key);

  Link& link_;
  const MappedFiles setting_;
  std::optional<Lifeline> lifeline_;
  std::list<Mapped> mapped_;
  std::array<Missed, 16> missed_;
  uint32_t evictions_ = 0;
  uint32_t misses_for_request_ = 1;
};

}  // namespace netshm::shm
