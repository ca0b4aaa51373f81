#pragma once

#include <array>
#include <string>
#include <unordered_map>

#include "core/address_vector.hpp"

namespace netshm {

class Channel;

/// A remote context that this engine has had to do with.
struct Peer {
  ContextAddress name;
  AddressVector::Names names;
  Channel* route = nullptr;  // all requests take one channel, so their order holds
  uint32_t channels = 0;
  uint32_t unexpected = 0;
  bool departed = false;         // it closed properly, and has not come back
  const char* detour = nullptr;  // why it is not on shared memory
  size_t inject_size = 0;        // its own, as told on first contact

  bool stranger() const { return names.index == FI_ADDR_NOTAVAIL; }
};

/// A peer costs nothing here until first contact, and stays while it is in the address vector or
/// anything refers to it. Guarded by the engine's lock.
class PeerTable {
 public:
  void use(AddressVector& av) { av_ = &av; }

  /// Null unless `address` was resolved lately.
  [[gnu::always_inline]] Peer* cached(fi_addr_t address) const {
    const Recent& recent = recent_[slot_of(address)];
    return recent.address == address ? recent.peer : nullptr;
  }
  /// Null if the address vector lacks it.
  Peer* resolve(fi_addr_t address);
  Peer& obtain(const ContextAddress& name);
  Peer* find(const ContextAddress& name);
  void release_if_unused(Peer& peer);

  /// Looks the peer up again. Returns whether its names have changed.
  bool refresh(Peer& peer);
  /// One past the highest context of any peer so far.
  uint8_t contexts() const { return contexts_; }
  size_t strangers() const { return strangers_; }
  std::string name_of(const Peer& peer) const;

  /// `visit` may release the peer that it is given.
  template <class Visit>
  void for_each(Visit&& visit) {
    for (auto next = peers_.begin(); next != peers_.end();) visit(next++->second);
  }

 private:
  struct Recent {
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    Peer* peer = nullptr;
  };

  // A receive context's index is in the top bits.
  static uint8_t slot_of(fi_addr_t address) { return address ^ address >> 56 ^ address >> 48; }

  std::array<Recent, 256> recent_;
  std::unordered_map<fi_addr_t, Peer*> resolved_;
  std::unordered_map<ContextAddress, Peer, ContextAddress::Hash> peers_;
  AddressVector* av_ = nullptr;
  size_t strangers_ = 0;
  uint8_t contexts_ = 1;
};

}  // namespace netshm
