#include "tools/doctor/path_probe.hpp"

#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include "core/settings/spellings.hpp"

namespace netshm::tool {

PathProbe::PathProbe(std::string address) : address_(std::move(address)) {
  auto* raw = reinterpret_cast<sockaddr*>(address_.data());
  auto length = static_cast<socklen_t>(address_.size());
  const bool v6 = raw->sa_family == AF_INET6;
  header_bytes_ = v6 ? 48 : 28;
  socket_ = Fd(socket(raw->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
  const int mode = IP_PMTUDISC_PROBE;  // whatever the kernel has learnt of the path
  check_errno(setsockopt(socket_.get(), v6 ? SOL_IPV6 : SOL_IP,
                         v6 ? IPV6_MTU_DISCOVER : IP_MTU_DISCOVER, &mode, sizeof mode),
              "forbidding fragments");
  const auto end_of_range = [](const char* name) {
    const size_t port = netshm::parse_size(setting_text(name)).value_or(0);
    return static_cast<uint16_t>(port <= UINT16_MAX ? port : 0);
  };
  const uint16_t high = end_of_range("FI_NET_PORT_HIGH_RANGE");
  uint16_t port = end_of_range("FI_NET_PORT_LOW_RANGE");
  if (port == 0) port = std::min<uint16_t>(high, 1024);
  for (;; ++port) {
    reinterpret_cast<sockaddr_in*>(raw)->sin_port = htons(port);  // in both families
    const int result = bind(socket_.get(), raw, length);
    if (result != 0 && errno == EADDRINUSE && port < (high != 0 ? high : UINT16_MAX)) continue;
    check_errno(result, "bind");
    break;
  }
  check_errno(getsockname(socket_.get(), raw, &length), "getsockname");
  // If another program listens at this port, the other side's call tests the way just as well.
  listener_ = Fd(socket(raw->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
  if (bind(listener_.get(), raw, length) == 0) listen(listener_.get(), 1);
}

bool PathProbe::connects_to(const std::string& to) const {
  const auto* raw = reinterpret_cast<const sockaddr*>(to.data());
  const int family = reinterpret_cast<const sockaddr*>(address_.data())->sa_family;
  const Fd caller(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
  const timeval patience{.tv_usec = 500'000};
  setsockopt(caller.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  return connect(caller.get(), raw, static_cast<socklen_t>(to.size())) == 0;
}

size_t PathProbe::mtu_of(const std::string& interface) const {
  ifreq request{};
  interface.copy(request.ifr_name, sizeof request.ifr_name - 1);
  check_errno(ioctl(socket_.get(), SIOCGIFMTU, &request), "the MTU of " + interface);
  return std::min(request.ifr_mtu, 65535);
}

void PathProbe::send(const std::string& to, size_t size) const {
  const std::string payload(size - header_bytes_, '\0');
  for (int copy = 0; copy < 3; ++copy) {
    // If it cannot be sent, it does not arrive, and that is the answer.
    sendto(socket_.get(), payload.data(), payload.size(), MSG_DONTWAIT,
           reinterpret_cast<const sockaddr*>(to.data()), static_cast<socklen_t>(to.size()));
  }
}

bool PathProbe::arrives(size_t size) const {
  for (const auto deadline = after(Seconds(0.1)); socket_.readable_by(deadline);) {
    const ssize_t got = recv(socket_.get(), nullptr, 0, MSG_TRUNC | MSG_DONTWAIT);
    if (got >= 0 && got + header_bytes_ == size) return true;
    if (Clock::now() > deadline) break;
  }
  return false;
}

}  // namespace netshm::tool
