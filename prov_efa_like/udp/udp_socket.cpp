#include "prov_efa_like/udp/udp_socket.hpp"

#include <netinet/ip.h>
#include <netinet/udp.h>

#include "core/log.hpp"
#include "prov_efa_like/udp/ip_address.hpp"

namespace netshm::net::udp {

bool set_option(const Descriptor& socket, int level, int name, int value) {
  return setsockopt(socket.get(), level, name, &value, sizeof value) == 0;
}

Descriptor open(const Address& address, const Settings& settings, const Descriptor* beside) {
  const int family = ip::family_of(address);
  Descriptor socket = Descriptor::open([family] {
    return checked(::socket(family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket");
  });
  const int traffic_class = settings.ecn ? IPTOS_ECN_ECT0 : 0;
  // We find the path's MTU ourselves: with fragments, one loss would cost a whole datagram.
  if (family == AF_INET) {
    set_option(socket, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
    set_option(socket, IPPROTO_IP, IP_TOS, traffic_class);
  } else {
    set_option(socket, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO);
    set_option(socket, IPPROTO_IPV6, IPV6_TCLASS, traffic_class);
  }
  set_option(socket, SOL_SOCKET, SO_SNDBUF, static_cast<int>(settings.socket_buffer));

  // The port is open to sharing for this one call, and then only to our own user.
  const auto share = [&](bool shared) {
    if (!beside) return;
    set_option(*beside, SOL_SOCKET, SO_REUSEPORT, shared);
    set_option(socket, SOL_SOCKET, SO_REUSEPORT, shared);
  };
  const ip::SocketAddress where(address);
  share(true);
  const int error = bind(socket.get(), &where.any, address.size()) == 0 ? 0 : errno;
  share(false);
  if (error != 0)
    fail(error, "cannot bind {}: {}", IpFormat(family).to_text(address), error_name(error));
  return socket;
}

void prepare_to_receive(const Descriptor& socket, int family, const Settings& settings) {
  const bool v4 = family == AF_INET;
  set_option(socket, v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_RECVERR : IPV6_RECVERR, 1);
  set_option(socket, v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_RECVTOS : IPV6_RECVTCLASS, 1);
  set_option(socket, SOL_SOCKET, SO_TIMESTAMPNS, 1);
  if (settings.offload) set_option(socket, SOL_UDP, UDP_GRO, 1);
  set_option(socket, SOL_SOCKET, SO_RCVBUF, static_cast<int>(settings.socket_buffer));
}

}  // namespace netshm::net::udp
