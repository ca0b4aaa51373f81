#include "prov_efa_like/verbs/address_handles.hpp"

namespace netshm::net::verbs {
namespace {

constexpr size_t kMostHandles = 16384;
constexpr Duration kPauseAfterFailure = 100ms;
constexpr Duration kErrorLifetime = 500ms;  // longer than the pause between hellos
constexpr Duration kPauseBetweenRenewals = 1s;

}  // namespace

void AddressHandles::settle(Entry& entry) {
  if (!entry.next || !entry.next->known()) return;
  entry.error = entry.next->error;
  if (entry.error == 0) entry.handle = std::move(entry.next->value);
  entry.next.reset();
}

void AddressHandles::resolve(Entry& entry, const UdAddress& peer, Duration pause) {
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

const AddressHandles::Entry& AddressHandles::find(const UdAddress& peer, const PortState& state) {
  const std::pair key(peer.gid, peer.lid);
  if (!state.routes_like(state_) || (entries_.size() >= kMostHandles && !entries_.contains(key))) {
    entries_.clear();
    state_ = state;
  }
  Entry& entry = entries_[key];
  settle(entry);
  if (!entry.handle) resolve(entry, peer, kPauseAfterFailure);
  return entry;
}

bool AddressHandles::has(const UdAddress& peer) noexcept {
  const auto found = entries_.find({peer.gid, peer.lid});
  if (found == entries_.end() || !attachment_.adapter.state().routes_like(state_)) return false;
  settle(found->second);
  return found->second.handle != nullptr;
}

bool AddressHandles::renew(const UdAddress& peer) noexcept {
  if (!has(peer)) return false;
  succeeds([&] { resolve(entries_.at({peer.gid, peer.lid}), peer, kPauseBetweenRenewals); });
  return true;
}

}  // namespace netshm::net::verbs
