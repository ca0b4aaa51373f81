#include "prov_efa_like/udp/udp_socket.hpp"

#include <netinet/ip.h>
#include <netinet/udp.h>

#include "core/base/log.hpp"
#include "core/os/kernel_abi.hpp"
#include "core/security/secret.hpp"
#include "prov_efa_like/udp/ip_address.hpp"

namespace netshm::net::udp {

bool set_option(const Descriptor& socket, int level, int name, int value) {
  return setsockopt(socket.get(), level, name, &value, sizeof value) == 0;
}

void bind(const Descriptor& socket, const Address& address, const Settings& settings,
          const Egress& egress) {
  const auto bind_to = [&](const Address& chosen) {
    const ip::SocketAddress where = egress.scoped(chosen);
    return ::bind(socket.get(), &where.any, chosen.size()) == 0 ? 0 : errno;
  };
  const auto name = [&] { return IpFormat(ip::family_of(address)).to_text(address); };
  int error = 0;
  if (ip::port_of(address) != 0 || settings.lowest_port == 0) {
    error = bind_to(address);
  } else {
    // From a random start, so that containers with one private address seldom get one name.
    const size_t count = settings.highest_port - settings.lowest_port + 1;
    const size_t start = random_word() % count;
    for (size_t i = 0; i < count; ++i) {
      const auto port = static_cast<uint16_t>(settings.lowest_port + (start + i) % count);
      error = bind_to(ip::with_port(address, htons(port)));
      if (error != EADDRINUSE && error != EACCES) break;
    }
    if (error == EADDRINUSE || error == EACCES) {
      fail(error,
           "cannot bind {}: no port is free from FI_NET_PORT_LOW_RANGE={} to "
           "FI_NET_PORT_HIGH_RANGE={}",
           name(), settings.lowest_port, settings.highest_port);
    }
  }
  if (error != 0) fail(error, "cannot bind {}: {}", name(), error_name(error));
}

Descriptor open(const Address& address, const Settings& settings, const Egress& egress) {
  const int family = ip::family_of(address);
  auto socket = Descriptor::open([family] {
    return checked(::socket(family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket");
  });
  const int traffic_class = settings.dscp << 2 | (settings.ecn ? IPTOS_ECN_ECT0 : 0);
  // We find the path's MTU ourselves: with fragments, one loss would cost a whole datagram.
  if (family == AF_INET) {
    set_option(socket, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
    set_option(socket, IPPROTO_IP, IP_TOS, traffic_class);
  } else {
    set_option(socket, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO);
    set_option(socket, IPPROTO_IPV6, IPV6_TCLASS, traffic_class);
    set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 1);
  }
  set_option(socket, SOL_SOCKET, SO_SNDBUF, static_cast<int>(settings.socket_buffer));
  bind(socket, address, settings, egress);
  return socket;
}

void copy_send_options(const Descriptor& from, const Descriptor& to, int family) {
  const auto copy = [&](int level, int name) {
    int value = 0;
    socklen_t size = sizeof value;
    if (getsockopt(from.get(), level, name, &value, &size) == 0) set_option(to, level, name, value);
  };
  copy(SOL_SOCKET, SO_SNDBUF);
  if (family == AF_INET) {
    for (const int name : {IP_MTU_DISCOVER, IP_TOS}) copy(IPPROTO_IP, name);
  } else {
    for (const int name : {IPV6_MTU_DISCOVER, IPV6_TCLASS, IPV6_V6ONLY}) copy(IPPROTO_IPV6, name);
  }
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
