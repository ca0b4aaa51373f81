#pragma once

#include <unordered_map>

#include "prov_efa_like/verbs/rc_link.hpp"

namespace netshm::net::verbs {

/// The buffers that a context's peers may read by RDMA. An RTS carries only a ticket, a number that
/// names the buffer, and the receiver asks for the buffer's keys when it is about to read. The RTS
/// therefore need not wait for the registration, and no read of a withdrawn buffer can start, even
/// if its region stays registered.
///
/// The application may reuse a buffer once its transfer has completed, so the buffer's registration
/// must be gone by then. The receiver releases the ticket before it responds, which lets a worker
/// deregister. If the receiver has not, remove() deregisters, and waits for the device.
class Exposures {
 public:
  explicit Exposures(const Attachment& attachment) : attachment_(attachment) {}

  /// Returns the source's ticket, or 0 if there is no room.
  uint64_t add(SidebandChannel& channel, SingleCopySource& source) noexcept;
  /// Returns the id of the link on which the peer may still be reading the source, or 0.
  uint64_t remove(const SingleCopySource& source) noexcept;

  bool has_any_for(const SidebandChannel& channel) const;
  bool are_read_on(const RcLink& link) const;

  /// Tells the peer the keys: now, or in answer_waiting() once the buffer is registered.
  void on_locate(const RcLink& link, uint64_t ticket);
  /// Confirms the release: now, or in answer_waiting() once the buffer is deregistered.
  void on_release(SidebandChannel& channel, uint64_t ticket);
  void answer_waiting(const std::list<RcLink>& links);

 private:
  struct Exposure {
    uint64_t ticket;
    SidebandChannel* channel;
    Pending<DeviceRanges> ranges;
    Pending<bool> revocation;
    uint64_t asked_on = 0;  // the id of a link
    bool answered = false;
    bool released = false;  // by the peer, which is told no keys after that
    bool owes_confirmation = false;

    /// Whether the peer may hold the keys of a registration that is still there.
    bool is_readable() const { return answered && !(revocation && revocation->known()); }
  };

  Exposure* find(const SidebandChannel& channel, uint64_t ticket);
  static void answer(Exposure& exposure, const RcLink& link);

  const Attachment& attachment_;
  std::unordered_map<uint32_t, Exposure> all_;  // by the low half of the ticket
  uint64_t last_ticket_ = 0;
};

}  // namespace netshm::net::verbs
