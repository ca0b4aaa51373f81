#pragma once

#include <vector>

#include "core/os/descriptor.hpp"
#include "prov_efa_like/udp/interfaces.hpp"
#include "prov_efa_like/udp/ip_address.hpp"

namespace netshm::net {

/// Makes a domain's packets leave by its own interface, where the routing table alone would not:
/// for an address in fe80::/10, and for an interface that is *shadowed* by another in the same
/// subnet.
class Egress {
 public:
  /// One that leaves all to the routing table.
  Egress() = default;
  Egress(const Interface& own, const std::vector<Interface>& all, bool is_a_rail);

  /// An address for the kernel, to bind or to send to.
  ip::SocketAddress scoped(const Address& address) const {
    ip::SocketAddress result(address);
    if (scope_ != 0) result.v6.sin6_scope_id = scope_;
    return result;
  }

  /// The index of the interface that a datagram must be told to take, or 0.
  unsigned interface_for(const Address& to) const { return local_.empty() ? 0 : forced_for(to); }
  /// TCP cannot be told for each packet, so its sockets are bound to a shadowed interface. That
  /// needs Linux 5.7, or privileges.
  void bind_to_interface(const Descriptor& tcp_socket) const;

 private:
  unsigned forced_for(const Address& to) const;

  unsigned scope_ = 0;
  bool binds_tcp_ = false;
  Interface own_;
  std::vector<Interface> local_;  // all of this host's, if ours is shadowed
};

}  // namespace netshm::net
