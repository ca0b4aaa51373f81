#pragma once

#include <netinet/in.h>

#include <vector>

#include "core/tables/address.hpp"

namespace netshm::net {

/// The address of a UDP endpoint is its sockaddr_in or its sockaddr_in6. The token is in
/// sin_zero, or in sin6_flowinfo and sin6_scope_id: an interface's index means nothing on another
/// host.
class IpFormat final : public AddressFormat {
 public:
  explicit IpFormat(int family) : family_(family) {}

  /// The FI_SOCKADDR_* code.
  uint32_t code() const;
  size_t length() const override {
    return family_ == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  }
  std::optional<Address> parse(const void* raw, size_t limit) const override;
  /// Without a node the host is unspecified.
  Address resolve(const char* node, const char* service) const override;
  std::string to_text(const Address& address) const override;

 private:
  Address with_token_in_bytes(const Address& address) const override;

  int family_;
};

namespace ip {

/// An aligned copy, for system calls.
union SocketAddress {
  explicit SocketAddress(const Address& address = {}) : v6{} {
    // An Address is zero beyond its size.
    std::memcpy(&v6, address.bytes().data(), sizeof v6);
  }
  sockaddr any;
  sockaddr_in v4;
  sockaddr_in6 v6;
};

int family_of(const Address& address);
Bytes host_of(const Address& address);
std::string host_text(int family, Bytes host);
bool is_unspecified(const Address& address);
/// Whether it is in fe80::/10, and so means nothing to the kernel without an interface.
bool needs_scope(const Address& address);
/// The same, or in 169.254.0.0/16.
bool is_link_local(const Address& address);
/// In network byte order.
uint16_t port_of(const Address& address);
Address with_port(const Address& address, uint16_t port);
/// `host` is as long as host_of() gives.
Address with_host(const Address& address, Bytes host);
Address with_wildcard_host(const Address& address);

/// Asks the name service once, and returns the first address of each family that it knows, IPv4
/// first. `family` may be AF_UNSPEC. Throws if there is none, or if `numeric` and `node` is a name.
std::vector<Address> resolve(int family, const char* node, const char* service,
                             bool numeric = false);

}  // namespace ip
}  // namespace netshm::net
