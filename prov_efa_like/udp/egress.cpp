#include "prov_efa_like/udp/egress.hpp"

#include <sys/socket.h>

#include <fstream>

namespace netshm::net {
namespace {

bool is_local(const Address& address, const std::vector<Interface>& all) {
  return std::ranges::any_of(all, [&](const Interface& each) { return each.has(address); });
}

/// Asks the routing table for the way to some neighbour. Nothing is sent.
bool is_shadowed(const Interface& own, const std::vector<Interface>& all) {
  const auto is_rival = [&](const Interface& each) {
    return each.index != own.index && each.is_beside(own.address);
  };
  if (own.loopback || std::ranges::none_of(all, is_rival)) return false;
  const Bytes own_host = ip::host_of(own.address);
  std::vector<std::byte> host(own_host.begin(), own_host.end());
  for (unsigned change = 1; change <= UINT8_MAX; ++change) {
    host.back() = own_host.back() ^ static_cast<std::byte>(change);
    const Address neighbour = ip::with_host(own.address, host);
    if (!own.is_beside(neighbour) || is_local(neighbour, all)) continue;
    const Address source = source_towards(neighbour);
    if (source.empty()) continue;  // as for the broadcast address
    return std::ranges::none_of(
        all, [&](const Interface& each) { return each.index == own.index && each.has(source); });
  }
  return false;
}

/// The kernel applies the greater of an interface's setting and that for all. IPv6 has neither.
int ipv4_setting(const Interface& interface, const std::string& name) {
  if (ip::family_of(interface.address) != AF_INET) return 0;
  const auto read = [&](const std::string& scope) {
    int value = 0;
    std::ifstream("/proc/sys/net/ipv4/conf/" + scope + "/" + name) >> value;
    return value;
  };
  return std::max(read("all"), read(interface.name));
}

}  // namespace

Egress::Egress(const Interface& own, const std::vector<Interface>& all, bool is_a_rail)
    : scope_(ip::needs_scope(own.address) ? own.index : 0), own_(own) {
  // A strict reverse-path filter would drop the replies, once they come to this interface too.
  if (scope_ != 0 || !is_shadowed(own, all) || ipv4_setting(own, "rp_filter") == 1) return;
  local_ = all;
  // By default the rival answers ARP for our address too, and a bound socket misses what then
  // arrives there. Only a rail can risk that, as it has others beside it.
  binds_tcp_ =
      is_a_rail || ip::family_of(own.address) != AF_INET || ipv4_setting(own, "arp_ignore") > 0;
}

/// Told to take an interface that has no route there, the kernel would look for the host on that
/// link.
unsigned Egress::forced_for(const Address& to) const {
  const bool has_route = own_.routes_its_family || own_.is_beside(to);
  return has_route && !is_local(to, local_) ? own_.index : 0;
}

void Egress::bind_to_interface(const Descriptor& tcp_socket) const {
  if (!binds_tcp_) return;
  setsockopt(tcp_socket.get(), SOL_SOCKET, SO_BINDTODEVICE, own_.name.data(), own_.name.size());
}

}  // namespace netshm::net
