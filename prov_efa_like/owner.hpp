// `net` as the owner of a peer: it makes the peer lazily, holds FI_OPT_SHARED_MEMORY_PERMITTED, and
// negotiates the inject size. It knows its peer only by the contract in peer_api/.
#pragma once

#include "peer_api/provider.hpp"

namespace netshm::net {

class Owner final : public Provider {
 public:
  constexpr Owner(const Provider& nic, const Provider& peer) : nic_(nic), peer_(peer) {}

  /// What both can do.
  InjectRange inject_range(const Settings& settings) const override;
  /// Nothing of the peer's exists before the domain's first endpoint.
  std::unique_ptr<ProviderDomain> open(const fi_info& info,
                                       const Settings& settings) const override;

 private:
  const Provider& nic_;
  const Provider& peer_;
};

}  // namespace netshm::net
