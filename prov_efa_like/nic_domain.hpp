#pragma once

#include "peer_api/provider.hpp"
#include "prov_efa_like/device/device.hpp"

namespace netshm::net {

/// A domain of `net`, on any kind of device.
class NicDomain : public ProviderDomain {
 public:
  std::unique_ptr<ProviderEndpoint> open(const EndpointConfig& wish) final;

 protected:
  explicit NicDomain(const Settings& settings) : settings_(settings) {}

  /// `wish` may be empty, or leave parts open. Thread-safe.
  virtual std::unique_ptr<Device> open_device(const Address& wish) = 0;
  /// The wish for a further context of the endpoint `name`.
  virtual Address beside(const Address& name) const = 0;

  const Settings& settings_;
};

}  // namespace netshm::net
