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
  const Entry& find(const UdAddress& peer, const PortState& state) {
    const std::pair key(peer.gid, peer.lid);
    if (!state.routes_like(state_) ||
        (entries_.size() >= kMostHandles && !entries_.contains(key))) {
      entries_.clear();
      state_ = state;
    }
    Entry& entry = entries_[key];
    settle(entry);
    if (!entry.handle) resolve(entry, peer, kPauseAfterFailure);
    return entry;
  }
  /// Whether find() would give a handle.
  bool has(const UdAddress& peer) noexcept {
    const auto found = entries_.find({peer.gid, peer.lid});
    if (found == entries_.end() || !attachment_.adapter.state().routes_like(state_)) return false;
    settle(found->second);
    return found->second.handle != nullptr;
  }
  /// Resolves the peer's MAC address again. The old handle serves until the new one is ready.
  /// Returns false, and does nothing, if the peer has no handle.
  bool renew(const UdAddress& peer) noexcept {
    if (!has(peer)) return false;
    succeeds([&] { resolve(entries_.at({peer.gid, peer.lid}), peer, kPauseBetweenRenewals); });
    return true;
  }

 private:
  static constexpr size_t kMostHandles = 16384;
  static constexpr Duration kPauseAfterFailure = 100ms;
  static constexpr Duration kErrorLifetime = 500ms;  // longer than the pause between hellos
  static constexpr Duration kPauseBetweenRenewals = 1s;

  static void settle(Entry& entry) {
    if (!entry.next || !entry.next->known()) return;
    entry.error = entry.next->error;
    if (entry.error == 0) entry.handle = std::move(entry.next->value);
    entry.next.reset();
  }
  void resolve(Entry& entry, const UdAddress& peer, Duration pause) {
    const Time now = Clock::now();
    const bool first = entry.asked_at == kAtOnce;
    if (entry.next || (!first && now < entry.asked_at + pause)) return;
    if (!first && now > entry.asked_at + kErrorLifetime) entry.error = 0;
    entry.asked_at = now;
    Adapter& adapter = attachment_.adapter;
    Worker& worker = first ? adapter.resolver() : adapter.second_resolver();
    entry.next =
        worker.start(attachment_.doorbell, [&adapter, route = attachment_.route_to(peer, state_)] {
          ibv_ah_attr copy = route;
          return adapter.local_worker().adopt(
              AddressHandle(created(ibv_create_ah(adapter.domain(), &copy), "ibv_create_ah")));
        });
  }

  const Attachment& attachment_;
  PortState state_ = attachment_.adapter.state();
  std::map<std::pair<Gid, uint16_t>, Entry> entries_;  // by GID and LID
};

}  // namespace netshm::net::verbs
