#pragma once

#include "core/tables/region_table.hpp"
#include "engine/receiver.hpp"

namespace netshm {

/// The passive side of RMA and atomics. Every access, inline or not, takes the same steps: locate()
/// checks all its ranges, then its bytes change, and then count() tells the counters.
class RmaTarget final : public TargetWindows::Regions, Inbound::Consumer, Listener {
 public:
  /// `rights` is what the endpoint's capabilities let peers do. `observer` calls region_changed().
  RmaTarget(const CompletionWriter& completions, RegionTable& regions,
            const RegionTable::Observer& observer, uint64_t rights)
      : completions_(completions), regions_(regions), observer_(observer), rights_(rights) {}

  // These two throw Violation.
  void on_inline(Responder& responder, const InlineRma& frame, Bytes payload);
  void on_request(Receiver& receiver, const Head& head);

  /// Peers get no windows from now on.
  void refuse_windows() { refuses_windows_ = true; }

  /// As RegionTable::Observer::region_changed.
  bool region_changed(uint64_t key, bool closed);
  /// Whether there has been an access since the last call.
  bool take_served() { return std::exchange(served_, false); }

 private:
  /// `kRanges` is 1 for an inline access, which spares it the loops.
  template <size_t kRanges>
  struct Access {
    std::span<const fi_rma_iov, kRanges> ranges;
    size_t size;
    bool writes;
    bool fetches;
  };
  static Access<std::dynamic_extent> access_of(const RegionList& regions, Kind kind,
                                               const RequestHeader& request);

  template <size_t kRanges>
  bool locate(const Access<kRanges>& access, IoList& memory);
  template <size_t kRanges>
  void count(const Access<kRanges>& access);
  std::optional<SharedRegion> shared_region(uint64_t key) override;
  void count_accesses(const MrEntry& region, uint64_t rights, uint64_t times) noexcept override;
  const MrEntry* entry_for(uint64_t key);
  RegionId pinned_region(const RegionList& regions);

  /// A write's bytes or an atomic's operands have arrived.
  void finished(Inbound& sink, const Failure* failure) override;
  /// The response to a read has arrived at the peer.
  void completed(void* response, int error, size_t size, uint64_t data) override;
  void finish_atomic(Inbound& sink);

  const CompletionWriter& completions_;
  RegionTable& regions_;
  const RegionTable::Observer& observer_;
  const uint64_t rights_;
  bool served_ = false;
  bool refuses_windows_ = false;
  // Copies of recent entries, so that contexts on other threads do not share the table's lock.
  std::array<std::optional<MrEntry>, 61> recent_;
  List<Inbound, &Inbound::region_hook> writes_;
  List<Outbound, &Outbound::region_hook> reads_;
};

}  // namespace netshm
