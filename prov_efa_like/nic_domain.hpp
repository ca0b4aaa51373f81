#pragma once

#include "peer_api/provider.hpp"
#include "prov_efa_like/device/device.hpp"

namespace netshm::net {

/// A domain of `net`, on any kind of device.
class NicDomain : public ProviderDomain {
 public:
  std::unique_ptr<ProviderEndpoint> open(const EndpointConfig& wish) final;

 protected:
  NicDomain(const fi_info& info, const Settings& settings)
      : settings_(settings), traffic_class_(info.domain_attr->tclass) {}

  /// `wish` may be empty, or leave parts open. `settings` has the endpoint's DSCP. Thread-safe.
  virtual std::unique_ptr<Device> open_device(const Address& wish, const Settings& settings) = 0;
  /// The wish for the further contexts of an endpoint whose first has `wish`.
  virtual Address beside(const Address& wish) const = 0;

 private:
  const Settings& settings_;
  const uint32_t traffic_class_;
};

}  // namespace netshm::net
