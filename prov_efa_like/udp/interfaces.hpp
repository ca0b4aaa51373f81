#pragma once

#include <string>
#include <vector>

#include "core/tables/address.hpp"
#include "prov_efa_like/discovery/nic_description.hpp"

namespace netshm::net {

/// One address of a network interface that is up.
struct Interface {
  std::string name;
  Address address;     // with port 0
  std::string subnet;  // as in 10.0.0.0/24
  size_t mtu = 0;
  bool loopback = false;
  bool running = false;  // it has a carrier

  /// Whether a socket can be bound to the host of `other` here.
  bool has(const Address& other) const;
  /// Asks its driver.
  NicFacts facts() const;
};

/// Those most likely to reach other hosts come first, and loopback last; IPv4 before IPv6.
std::vector<Interface> list_interfaces();

/// The address that the routing table would send from; empty if there is no route.
Address source_towards(const Address& destination);

}  // namespace netshm::net
