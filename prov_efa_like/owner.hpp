// `net` as the owner of a peer provider, in the sense of fi_peer(3). The owner opens that provider
// when it is first needed, holds FI_OPT_SHARED_MEMORY_PERMITTED, and negotiates the inject size.
#pragma once

#include "peer_api/provider.hpp"

namespace netshm::net {

class Owner final : public Provider {
 public:
  constexpr Owner(const Provider& nic, const Provider& peer) : nic_(nic), peer_(peer) {}

  /// The inject sizes that both providers support.
  InjectRange inject_range(const Settings& settings) const override;
  /// Opens only the NIC's domain. The first endpoint opens that of the peer provider.
  std::unique_ptr<ProviderDomain> open(const fi_info& info,
                                       const Settings& settings) const override;

 private:
  const Provider& nic_;
  const Provider& peer_;
};

}  // namespace netshm::net
