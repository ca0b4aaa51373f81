#include "prov_efa_like/nic_domain.hpp"

#include "core/traffic_class.hpp"
#include "prov_efa_like/transport.hpp"

namespace netshm::net {

std::unique_ptr<ProviderEndpoint> NicDomain::open(const EndpointConfig& wish) {
  EndpointConfig config = wish;
  Settings settings = settings_;
  const uint32_t traffic_class = wish.traffic_class != 0 ? wish.traffic_class : traffic_class_;
  if (traffic_class != FI_TC_UNSPEC) {
    const auto dscp = dscp_of(traffic_class);
    if (!dscp) fail(FI_EINVAL, "tclass {:#x} is neither a DSCP nor a label", traffic_class);
    settings.dscp = *dscp;
    settings.traffic_class.reset();
  }
  std::vector<std::unique_ptr<Device>> devices;
  std::vector<Address> locators;
  while (devices.size() < config.contexts) {
    devices.push_back(open_device(devices.empty() ? config.name : beside(wish.name), settings));
    locators.push_back(devices.back()->address());
  }
  config.name = locators.front();
  std::vector<std::unique_ptr<Transport>> transports;
  transports.reserve(devices.size());
  for (auto& device : devices) {
    transports.push_back(std::make_unique<NicTransport>(std::move(device), config,
                                                        transports.size(), locators, settings));
  }
  return std::make_unique<ProviderEndpoint>(config.name, std::move(transports));
}

}  // namespace netshm::net
