#include "prov_efa_like/udp/spill_socket.hpp"

#include <linux/sock_diag.h>

#include "prov_efa_like/udp/ip_address.hpp"
#include "prov_efa_like/udp/udp_socket.hpp"

namespace netshm::net {
namespace {

// If it is a slow link that fills the sockets after all, new ones add little to its queue.
constexpr Duration kPauseBetweenRenewals = 2ms;
constexpr uint16_t kDiscardPort = 9;

}  // namespace

bool SpillSocket::takes_probes(int main) {
  std::array<uint32_t, SK_MEMINFO_VARS> memory{};
  socklen_t size = sizeof memory;
  getsockopt(main, SOL_SOCKET, SO_MEMINFO, memory.data(), &size);
  if (memory[SK_MEMINFO_WMEM_ALLOC] == 0) socket_ = {};
  return memory[SK_MEMINFO_WMEM_ALLOC] > memory[SK_MEMINFO_SNDBUF] / 4;
}

bool SpillSocket::renew(int main, ip::SocketAddress own) {
  const Time now = Clock::now();
  if (now < renew_at_) return false;
  renew_at_ = now + kPauseBetweenRenewals;
  ip::SocketAddress bound_to;
  socklen_t size = sizeof bound_to;
  if (getsockname(main, &bound_to.any, &size) != 0) return false;
  own.v4.sin_port = bound_to.v4.sin_port;
  const int family = own.any.sa_family;
  socket_ = {};
  auto socket = Descriptor::open(
      [family] { return ::socket(family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
  if (!socket) return false;
  const Descriptor usual = Descriptor::borrow(main);
  udp::copy_send_options(usual, socket, family);

  // The port is open to a second socket, of this user, only for this moment.
  udp::set_option(socket, SOL_SOCKET, SO_REUSEPORT, 1);
  udp::set_option(usual, SOL_SOCKET, SO_REUSEPORT, 1);
  const bool bound = bind(socket.get(), &own.any, size) == 0;
  udp::set_option(usual, SOL_SOCKET, SO_REUSEPORT, 0);
  // Once it is connected to a port that never sends, all arrivals and ICMP errors go to `main`.
  own.v4.sin_port = htons(kDiscardPort);
  if (!bound || uncancellably(connect, socket.get(), &own.any, size) != 0) return false;
  socket_ = std::move(socket);
  return true;
}

}  // namespace netshm::net
