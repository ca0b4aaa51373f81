#pragma once

#include "prov_efa_like/discovery/interface_filter.hpp"
#include "prov_efa_like/udp/ip_address.hpp"

namespace netshm::net::verbs {

using Gid = IpBytes;

inline Gid gid_of_ip(const Address& address) { return ip_bytes(ip::host_of(address)); }
inline std::string gid_text(const Gid& gid) { return ip::host_text(AF_INET6, bytes_of(gid)); }
/// Whether the GID is an IP address that routers forward, as those of RoCE v2 can be.
inline bool is_routable(const Gid& gid) { return gid[0] != 0xfe && gid != Gid{}; }
/// Whether the GID holds an IPv4 address in its last four bytes.
inline bool is_ipv4(const Gid& gid) { return gid == ip_bytes(bytes_of(gid).last(4)); }

/// The name of a verbs endpoint. It starts as libfabric's FI_ADDR_IB_UD does.
struct UdAddress {
  static constexpr uint32_t kMark = 0x5653'4e02;

  Gid gid{};
  uint32_t queue_pair = 0;  // 0 until the endpoint is open
  uint16_t lid = 0;         // 0 on RoCE
  uint16_t partition = 0;
  uint16_t service = 0;  // the UDP port of its NameService
  uint16_t unused = 0;
  uint32_t mark = kMark;  // tells our addresses from another provider's
  uint64_t token = 0;     // only in the application's copy

  static UdAddress from(const Address& address) { return load<UdAddress>(address.bytes().data()); }
  /// Checks an address that comes from an application or from the wire.
  bool is_valid() const { return mark == kMark && unused == 0 && queue_pair >> 24 == 0; }
  Address packed() const { return Address(bytes_of(*this)); }
};

static_assert(std::has_unique_object_representations_v<UdAddress> && sizeof(UdAddress) == 40);

}  // namespace netshm::net::verbs
