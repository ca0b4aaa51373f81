#pragma once

#include "engine/receive_queue.hpp"
#include "peer_api/foreign/abi.hpp"

namespace netshm::foreign {

/// Matches through a fid_peer_srx. It is that context's table of peer operations too, which is how
/// an entry leads back to it.
///
/// Closing the endpoint or our side of the context clears `queue.owner`. The owner is not called
/// after that, as efa has freed its queue by then, and its entries no longer lead to messages.
class LentReceives final : ReceiveOwner, SrxPeerOps {
 public:
  explicit LentReceives(Srx& srx);

  /// Holds only the receives that are being filled.
  ReceiveQueue queue{limits::kQueueSize};

 private:
  Receive* match(const Frame& frame, size_t size, const Peer& sender, void*& entry) override;
  void keep(Unexpected& message) override;
  void give_back(void* entry) override;
  void sources_changed() override;
  Receive& receive_for(Kind kind, RxEntry& entry);

  static LentReceives& behind(const RxEntry& entry);
  static int on_start(RxEntry* entry) noexcept;
  static int on_discard(RxEntry* entry) noexcept;
  static fi_addr_t source_of(RxEntry* entry) noexcept;

  Srx& srx_;
};

}  // namespace netshm::foreign
