#pragma once

#include <string>
#include <vector>

#include "core/tables/address.hpp"
#include "prov_efa_like/discovery/nic_description.hpp"

namespace netshm::net {

/// One address of a network interface.
struct Interface {
  std::string name;
  Address address;     // with port 0
  std::string subnet;  // as in 10.0.0.0/24
  size_t mtu = 0;
  bool loopback = false;
  bool running = false;            // it has a carrier
  bool has_default_route = false;  // of either family
  bool routes_its_family = false;  // it has one for that of `address`
  unsigned index = 0;
  unsigned prefix_bits = 0;

  /// Whether `other` is in its subnet.
  bool is_beside(const Address& other) const;

  /// Whether a socket can be bound to the host of `other` here.
  bool has(const Address& other) const;
  /// Asks its driver.
  NicFacts facts() const;
};

/// Those most likely to reach other hosts come first, and of those the fastest; then those with a
/// default route, and IPv4 before IPv6. Loopback is last. An address in fe80::/10 is listed only if
/// its interface has a carrier, and no address but link-local ones.
std::vector<Interface> list_interfaces(bool with_those_that_are_down = false);

/// The address that the routing table would send from; empty if there is no route.
Address source_towards(const Address& destination);

}  // namespace netshm::net
