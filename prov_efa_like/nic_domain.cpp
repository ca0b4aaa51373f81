#include "prov_efa_like/nic_domain.hpp"

#include "prov_efa_like/transport.hpp"

namespace netshm::net {

std::unique_ptr<ProviderEndpoint> NicDomain::open(const EndpointConfig& wish) {
  EndpointConfig config = wish;
  std::vector<std::unique_ptr<Device>> devices;
  std::vector<Address> locators;
  while (devices.size() < config.contexts) {
    devices.push_back(open_device(devices.empty() ? config.name : beside(locators.front())));
    locators.push_back(devices.back()->address());
  }
  config.name = locators.front();
  std::vector<std::unique_ptr<Transport>> transports;
  transports.reserve(devices.size());
  for (auto& device : devices) {
    transports.push_back(std::make_unique<NicTransport>(
        std::move(device), config, transports.size(), locators, settings_.peer_timeout));
  }
  return std::make_unique<ProviderEndpoint>(config.name, std::move(transports));
}

}  // namespace netshm::net
