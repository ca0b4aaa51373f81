#include "prov_efa_like/udp/connected_socket.hpp"

#include "core/base/log.hpp"
#include "prov_efa_like/udp/ip_address.hpp"
#include "prov_efa_like/udp/udp_socket.hpp"

namespace netshm::net {

// Unconnected, the socket would take datagrams from anyone. None comes from our own discard port.
constexpr uint16_t kDiscardPort = 9;

ConnectedSocket::ConnectedSocket(const Descriptor& main, const Address& own,
                                 const Settings& settings)
    : nobody_(ip::with_port(own, htons(kDiscardPort))) {
  try {
    socket_ = udp::open(own, settings, &main);
    udp::prepare_to_receive(socket_, ip::family_of(own), settings);
    hang_up_or_close();
  } catch (const Error& error) {
    log::info("there is no second socket for a busy peer: {}", error.what());
  }
}

bool ConnectedSocket::point_at(const Address& address) {
  const ip::SocketAddress to(address);
  return ::connect(fd(), &to.any, address.size()) == 0;
}

void ConnectedSocket::connect() {
  sends_ = 0;
  if (socket_ && point_at(peer_)) state_ = State::connected;
}

void ConnectedSocket::hang_up() {
  sends_ = 0;
  if (!connected()) return;
  state_ = State::draining;
  hang_up_or_close();
}

void ConnectedSocket::hang_up_or_close() {
  if (point_at(nobody_)) return;
  socket_ = {};
  state_ = State::idle;
}

}  // namespace netshm::net
