#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "core/tables/address_vector.hpp"
#include "peer_api/owner.hpp"
#include "peer_api/transport.hpp"

namespace netshm {

class Session;

/// A session's place in the list of its peer.
struct PeerMember {
  Hook peer_hook;
};

/// A remote context that this one has had to do with.
struct Peer {
  /// A *stranger* has called us, and is not in the address vector.
  bool stranger() const { return names.index == FI_ADDR_NOTAVAIL; }
  /// The time to record for a receive that is directed at this peer, which must fail if the peer
  /// has restarted since. News of a restart comes late over the network, so that needs the clock.
  /// On-node the news is prompt, and the clock too slow.
  Time posting_time() const { return remote ? Clock::now() : known_since; }
  /// For the application to insert.
  Address whole_address() const { return format->for_application(name.address); }
  std::string to_text() const;
  /// An error entry that names the peer and the cause.
  Failure failure(int error, std::string_view cause) const noexcept;

  ContextAddress name;  // with the token of the endpoint that answered last, if any has
  AddressVector::Names names;
  const AddressFormat* format = nullptr;
  Session* route = nullptr;  // all requests take one session, so their order holds
  List<PeerMember, &PeerMember::peer_hook> sessions;  // several, if both sides called at once
  PeerInfo info;
  Time known_since;        // when we first met the incarnation in `info`
  uint64_t probed_in = 0;  // see ProbeBudget
  uint32_t unexpected = 0;
  bool remote = false;       // it has sessions, and none is on-node
  bool departed = false;     // it closed properly, and has not come back
  bool may_reroute = false;  // a better path is worth another try, once the route is idle
  uint8_t reroutes = 0;
  const char* detour = nullptr;  // why its route is not on the preferred path
};

/// Stands for the source of a receive that is not directed.
inline const Peer kAnyPeer{.names = {.index = FI_ADDR_UNSPEC}};

/// A peer costs nothing here until first contact, and stays while it is in the address vector or
/// anything refers to it. Guarded by the context's lock.
class PeerTable {
 public:
  void use(AddressVector& av);
  /// Null until the context starts.
  AddressVector* av() const { return av_; }

  /// The fast path of resolve(). Null unless `address` was resolved since its entry last changed.
  [[gnu::always_inline]] Peer* cached(fi_addr_t address) const {
    if (address < by_index_.size()) [[likely]]
      return by_index_[address];
    const size_t context = address >> context_shift_;
    const size_t index = address & index_mask_;
    const bool known = context < by_context_.size() && index < by_context_[context].size();
    return known ? by_context_[context][index] : nullptr;
  }
  /// Null if the address vector lacks it.
  Peer* resolve(fi_addr_t address);
  Peer& obtain(const ContextAddress& name);
  Peer* find(const ContextAddress& name) { return find(name, av_->names_of(name.address).index); }
  /// Visits the peers at that host and port: one for each endpoint that has had the port. `visit`
  /// may release the peer that it is given.
  template <class Visit>
  void for_each_at(const ContextAddress& place, Visit&& visit) {
    for (auto next = peers_.find(place); next != peers_.end() && next->first == place;)
      visit(next++->second);
  }
  /// The name by which to call the peer: that of its entry in the address vector, with that token.
  ContextAddress listed_name(const Peer& peer) const;
  void release_if_unused(Peer& peer);

  /// Looks the peer up again. Returns whether its names have changed.
  bool refresh(Peer& peer);
  /// One past the highest context of any peer so far.
  uint8_t contexts() const { return contexts_; }
  size_t strangers() const { return strangers_; }

  /// `visit` may release the peer that it is given.
  template <class Visit>
  void for_each(Visit&& visit) {
    for (auto next = peers_.begin(); next != peers_.end();) visit(next++->second);
  }
  template <class Visit>
  void for_each(Visit&& visit) const {
    for (const auto& [name, peer] : peers_) visit(peer);
  }

 private:
  Peer* find(const ContextAddress& name, fi_addr_t index);
  Peer*& slot_for(size_t index, size_t context);
  void forget_resolution(const Peer& peer);

  // The resolved peers by their index in the address vector: those of context 0, and those of each
  // other context, whose number is in the top bits of an address.
  std::vector<Peer*> by_index_;
  std::vector<std::vector<Peer*>> by_context_;
  int context_shift_ = 0;
  uint64_t index_mask_ = 0;
  std::unordered_multimap<ContextAddress, Peer, ContextAddress::Hash> peers_;
  AddressVector* av_ = nullptr;
  size_t strangers_ = 0;
  uint8_t contexts_ = 1;
};

}  // namespace netshm
