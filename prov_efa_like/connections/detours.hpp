// A handshake usually takes the first rail. If that is dead, its packets take a *detour* by
// another, and are treated as if they had come by the first. The new connection then fails over as
// any does.
//
// An endpoint has the same port on all its rails, if it can. So a caller that knows a host's rails
// from another peer there can tell where to find the new one. Nothing shows that a caller by a
// detour has the address that it claims, so a public endpoint takes none.
#pragma once

#include <unordered_map>

#include "prov_efa_like/connections/handshake_packet.hpp"
#include "prov_efa_like/connections/rail_set.hpp"

namespace netshm::net {

class Detours {
 public:
  Detours(const RailSet& rails, bool is_public)
      : rails_(rails),
        is_allowed_(rails.size() > 1 && !is_public && rails[0].device->traits().has_ports) {}

  bool is_allowed() const { return is_allowed_; }

  /// A peer has answered at `locator`, and has these further subflows with us.
  void learn(const Address& locator, std::span<const RailPair> pairs) {
    if (!is_allowed_ || pairs.empty()) return;
    if (by_host_.size() == kMostHosts) by_host_.clear();
    by_host_[host_of(locator)].assign(pairs.begin(), pairs.end());
  }

  std::vector<Detour> to(const Address& locator) const {
    std::vector<Detour> all;
    if (!is_allowed_) return all;
    if (const auto known = by_host_.find(host_of(locator)); known != by_host_.end()) {
      for (const RailPair& pair : known->second)
        all.push_back({pair.rail, pair.rail->device.on_host_of(locator, pair.remote)});
    }
    // The peer's first rail may be the partner of another of ours.
    for (size_t i = 1; i < rails_.size(); ++i) all.push_back({&rails_[i].state, locator});
    return all;
  }

 private:
  static constexpr size_t kMostHosts = 65536;

  ContextAddress host_of(const Address& locator) const {
    const Device& device = *rails_[0].device;
    return {device.on_host_of(device.address(), locator)};
  }

  const RailSet& rails_;
  const bool is_allowed_;
  std::unordered_map<ContextAddress, std::vector<RailPair>, ContextAddress::Hash> by_host_;
};

}  // namespace netshm::net
