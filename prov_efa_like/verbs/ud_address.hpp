#pragma once

#include "core/tables/address.hpp"

namespace netshm::net::verbs {

using Gid = std::array<uint8_t, 16>;

/// Whether it is an IP address that routers forward, as the GIDs of RoCE v2 can be.
bool is_routable(const Gid& gid);
/// Whether it is an IPv4 address, which is then in its last four bytes.
bool is_ipv4(const Gid& gid);
Gid gid_of_ip(const Address& ip_address);
std::string gid_text(const Gid& gid);

/// The name of a verbs endpoint. It starts as libfabric's FI_ADDR_IB_UD does.
struct UdAddress {
  static constexpr uint32_t kMark = 0x5653'4e02;

  Gid gid{};
  uint32_t queue_pair = 0;  // 0 in a wish
  uint16_t lid = 0;         // 0 on RoCE
  uint16_t partition = 0;
  uint16_t service = 0;  // the UDP port of its NameService
  uint16_t unused = 0;
  uint32_t mark = kMark;  // tells it from another provider's
  uint64_t token = 0;     // only in the application's copy

  static UdAddress from(const Address& address) { return load<UdAddress>(address.bytes().data()); }
  /// For one from an application or the wire.
  bool is_valid() const { return mark == kMark && unused == 0 && queue_pair >> 24 == 0; }
  Address packed() const { return Address(bytes_of(*this)); }
};

static_assert(std::has_unique_object_representations_v<UdAddress> && sizeof(UdAddress) == 40);

}  // namespace netshm::net::verbs
