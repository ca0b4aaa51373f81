#pragma once

#include <map>

#include "prov_efa_like/verbs/adapter.hpp"

namespace netshm::net::verbs {

using SharedHandle = std::shared_ptr<AddressHandle>;

/// A context's address handles, one for each remote port. On RoCE a handle holds the peer's MAC
/// address, so making one may take a second, may fail for one lost ARP packet, and may go stale.
/// Guarded by the context's lock.
class AddressHandles {
 public:
  struct Entry {
    SharedHandle handle;         // null until the first is made
    Pending<SharedHandle> next;  // a handle that a worker is making
    Time asked_at = kAtOnce;
    int error = 0;  // of the last try, if that was recent

    /// Whether trying again would be in vain.
    bool is_unreachable() const { return error == ENETUNREACH || error == EINVAL; }
  };

  explicit AddressHandles(const Attachment& attachment) : attachment_(attachment) {}

  /// If the entry has no handle, a worker starts to make one, and rings the doorbell when it is
  /// done. Throws if there is no memory or no thread for that.
  const Entry& find(const UdAddress& peer, const PortState& state);
  /// Whether find() would give a handle.
  bool has(const UdAddress& peer) noexcept;
  /// Resolves the peer's MAC address again. The old handle serves until the new one is ready.
  /// Returns false, and does nothing, if the peer has no handle.
  bool renew(const UdAddress& peer) noexcept;

 private:
  static void settle(Entry& entry);
  void resolve(Entry& entry, const UdAddress& peer, Duration pause);

  const Attachment& attachment_;
  PortState state_ = attachment_.adapter.state();
  std::map<std::pair<Gid, uint16_t>, Entry> entries_;  // by GID and LID
};

}  // namespace netshm::net::verbs
