#include "prov_efa_like/verbs/ud_address.hpp"

#include "prov_efa_like/udp/ip_address.hpp"

namespace netshm::net::verbs {

constexpr Gid kIpv4Prefix = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

bool is_ipv4(const Gid& gid) { return std::equal(gid.begin(), gid.end() - 4, kIpv4Prefix.begin()); }

bool is_routable(const Gid& gid) { return gid[0] != 0xfe && gid != Gid{}; }

Gid gid_of_ip(const Address& ip_address) {
  const Bytes host = ip::host_of(ip_address);
  Gid gid = kIpv4Prefix;
  const size_t size = std::min(host.size(), gid.size());
  std::memcpy(&gid[gid.size() - size], host.data(), size);
  return gid;
}

std::string gid_text(const Gid& gid) { return ip::host_text(AF_INET6, bytes_of(gid)); }

}  // namespace netshm::net::verbs
