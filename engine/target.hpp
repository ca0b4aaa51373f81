#pragma once

#include "core/region_table.hpp"
#include "engine/receiver.hpp"

namespace netshm {

/// The passive side of RMA and atomics. All ranges of an access are checked before a byte changes.
class Target {
 public:
  /// `access` is what the endpoint's capabilities let peers do.
  Target(Engine& engine, RegionTable& regions, const fid* endpoint, uint64_t access)
      : engine_(engine), regions_(regions), endpoint_(endpoint), access_(access) {}

  void on_brief(Channel& channel, const BriefAccess& access, Bytes payload);
  void on_write(Channel& channel, const Head& head);
  void on_read(Channel& channel, const Head& head);
  void on_atomic(Channel& channel, const Head& head);
  /// `failure` is the channel's, if that is what ends it.
  void finish_write(Inbound& sink, const Failure* failure);
  void finish_atomic(Inbound& sink, const Failure* failure);
  void read_served(const Outbound& answer) { count(answer.regions, true, false); }

  void region_changed(uint64_t key, bool closed);

 private:
  const MrEntry* entry_for(uint64_t key);
  bool locate(const RegionList& regions, size_t size, uint64_t access, IoList& memory);
  void count_on_endpoint(bool fetched) const;
  void count(const RegionList& regions, bool fetched, bool written);
  void report_data(const Inbound& sink, uint64_t kind);

  Engine& engine_;
  RegionTable& regions_;
  const fid* endpoint_;
  const uint64_t access_;
  // Copies, so that engines on other threads share no lock.
  std::array<std::optional<MrEntry>, 61> recent_;
  List<Inbound, &Inbound::region_hook> writes_;
  List<Outbound, &Outbound::region_hook> reads_;
};

}  // namespace netshm
