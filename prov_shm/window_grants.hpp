#pragma once

#include <vector>

#include "core/settings/settings.hpp"
#include "peer_api/transport.hpp"
#include "prov_shm/control.hpp"
#include "prov_shm/file_search.hpp"
#include "prov_shm/link.hpp"
#include "prov_shm/segment.hpp"

namespace netshm::shm {

/// The target's side of mapped regions: the windows that a context's peers have on its regions, one
/// for each Gate of its segment.
///
/// No call blocks. A peer that is stopped inside an access may yet touch the region, so until it
/// goes on or dies, that window does not finish closing.
class WindowGrants final : public TargetWindows {
 public:
  WindowGrants(const Segment& segment, const Settings& settings)
      : segment_(segment),
        layout_(segment.layout()),
        setting_(settings.shm_map_regions),
        search_(setting_, settings.progress_cpus) {}

  // As in Transport.
  void start(TransportHost& host) { search_.start(host); }
  void on_event(int fd);
  Time on_timer(Time now) { return search_.on_timer(now); }

  void start(Regions& regions) override { regions_ = &regions; }
  /// Answers a request, on the progress thread. A refusal is silent: the peer goes on with frames.
  /// A descriptor of an application's file is passed only once the peer has `wanted` that file.
  void grant(Link& link, uint64_t key, FileId wanted) noexcept;

  bool close(std::optional<uint64_t> key) override;
  /// Closes all windows of one peer. If it has hung up, none is left after this.
  void close(const Link& link);

  /// Adds the peers' accesses to the regions' counters. Call this after clearing Layout::summary.
  void collect_counts() override;

 private:
  struct Grant {
    Link* link = nullptr;  // null while the gate is free
    SharedRegion region;
    uint64_t ticket = 0;
    std::array<uint64_t, Gate::kUses.size()> collected{};
    bool closing = false;
  };

  /// A request that waits for the search.
  struct Asked {
    Link* link;
    uint64_t key;
    FileId wanted;
  };

  bool answer(const Asked& request);
  void open(const Asked& request, const SharedRegion& region, const SharedFile& shared);
  std::optional<uint32_t> gate_for(Link& link, const SharedRegion& region);
  template <class Chosen>
  bool close_if(Chosen&& chosen);
  void collect(size_t index);

  const Segment& segment_;
  Layout& layout_;
  const MappedFiles setting_;
  FileSearch search_;
  std::deque<Asked> asked_;
  Regions* regions_ = nullptr;
  std::vector<Grant> grants_;  // by gate
  uint64_t last_ticket_ = 0;
};

}  // namespace netshm::shm
