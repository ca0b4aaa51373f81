#include "prov_efa_like/nic_domain.hpp"

#include "core/settings/traffic_class.hpp"
#include "prov_efa_like/connections/transport.hpp"

namespace netshm::net {

/// At the port of the first rail, unless that is taken here.
std::unique_ptr<Device> NicDomain::open_beside(Device& first, const Settings& settings) {
  if (const Address wish = with_port_of(first.address()); !wish.empty()) {
    try {
      auto device = open_device(wish, settings);
      if (device->tcp_port() || !first.tcp_port()) return device;
    } catch (const Error& error) {
      if (error.code() != EADDRINUSE) throw;
    }
  }
  return open_device({}, settings);
}

std::vector<Rail> NicDomain::open_rails(const Address& wish, const Settings& settings) {
  std::vector<Rail> rails;
  rails.push_back({open_device(wish, settings), name_, fabric_});
  for (const auto& other : other_rails_) {
    try {
      rails.push_back(
          {other->open_beside(*rails.front().device, settings), other->name_, other->fabric_});
    } catch (const Error& error) {
      log::warn("an endpoint goes without the rail {}: {}", other->name_, error.what());
    }
  }
  return rails;
}

Token NicDomain::token_for(const Address& place, const EndpointConfig& wish) const {
  if (settings_.is_public) return Token::none;
  // An application that passes an earlier endpoint's whole address reopens it, with its token.
  if (wish.name == place && is_secret(wish.name.token())) return wish.name.token();
  if (names_a_port(wish.name)) return Admission(wish.key, {}, settings_).lasting_token(place);
  return make_token(random_word(), place.bytes());
}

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
  // An RDMA read would use only the first rail, so several rails carry everything in datagrams.
  if (!other_rails_.empty()) settings.rc_pool = 0;
  std::vector<std::vector<Rail>> contexts;
  std::vector<Address> locators;
  while (contexts.size() < config.contexts) {
    contexts.push_back(open_rails(contexts.empty() ? config.name : beside(wish.name), settings));
    locators.push_back(contexts.back().front().device->address());
  }
  config.name = locators.front().with_token(token_for(locators.front(), wish));
  std::vector<std::unique_ptr<Transport>> transports;
  transports.reserve(contexts.size());
  for (auto& rails : contexts) {
    transports.push_back(std::make_unique<NicTransport>(std::move(rails), config, transports.size(),
                                                        locators, settings));
  }
  return std::make_unique<ProviderEndpoint>(config.name, std::move(transports));
}

}  // namespace netshm::net
