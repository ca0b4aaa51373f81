#pragma once

#include <vector>

#include "engine/receiver.hpp"
#include "prov_shm/link.hpp"

namespace netshm::shm {

/// Single-copy transfers between processes, by both sides at once.
///
/// The source exposes an offer under a slot in its region. The sink cuts it into pieces, reads them
/// from the front, and invites the source to write them from the back. Each piece is claimed in the
/// slot, so a side that is away delays nobody: the sink then takes them all. While both are there,
/// each keeps to its half, so a buffer that is used again stays in one core's cache.
class DirectCopier {
 public:
  DirectCopier(Region& region, bool enabled);

  // As in Channel.
  size_t expose(Link& link, Outbound& offer, MutableBytes descriptor);
  void withdraw(Outbound& offer);
  bool pull(Link& link, Inbound& sink);
  static void abandon(Link& link, Inbound& sink);

  void on_invitation(Link& link, Bytes invitation);
  bool busy() const { return !pulls_.empty() || !invited_.empty(); }
  /// Whether there is more to do than to wait for the other side's last piece.
  bool has_work() const;
  /// Copies at most one piece. Returns whether anything happened.
  bool poll(Receiver& receiver);

 private:
  struct Exposure {
    Link* link = nullptr;
    const Outbound* offer = nullptr;
    uint16_t generation = 0;
    IoList sink;  // in the other process, once invited
    Hook hook;
  };

  void read_piece(Inbound& sink, Receiver& receiver);
  void write_piece(Exposure& exposure);

  Region& region_;
  const bool enabled_;
  std::vector<Exposure> exposures_;  // allocated by the first offer
  List<Exposure, &Exposure::hook> free_, invited_;
  List<Inbound, &Inbound::queue_hook> pulls_;
};

}  // namespace netshm::shm
