// A datagram to a host that does not answer ARP waits in the kernel for three seconds, and counts
// against its socket's buffer all that time. A few dead hosts would so fill the socket, and stop
// the traffic to all others. Such datagrams therefore leave by a second socket on the same port,
// which is replaced when it is full. The kernel itself bounds what waits for each host.
#pragma once

#include "core/base/clock.hpp"
#include "core/os/descriptor.hpp"
#include "core/tables/address.hpp"
#include "prov_efa_like/udp/ip_address.hpp"

namespace netshm::net {

/// It has a descriptor only while the usual socket, `main`, is under pressure.
class SpillSocket {
 public:
  /// Whether a datagram to a silent peer should leave here. They may fill a quarter of `main`.
  bool takes_probes(int main);
  /// After each send on `main`. Returns whether that has been full for so long that no link can be
  /// the reason.
  bool is_clogged(bool is_full) {
    if (!is_full) [[likely]] {
      full_since_ = kNever;
      return false;
    }
    const Time now = Clock::now();
    full_since_ = std::min(full_since_, now);
    return now - full_since_ >= kTimeOfClog;
  }
  /// Calls `send_to` with a socket at `host`, and returns its errno, or ENOBUFS.
  int send(int main, const ip::SocketAddress& host, const auto& send_to) {
    int error = socket_ ? send_to(socket_.get()) : EAGAIN;
    if (error == EAGAIN && renew(main, host)) error = send_to(socket_.get());
    return error == EAGAIN || error == ENOMEM ? ENOBUFS : error;
  }

 private:
  static constexpr Duration kTimeOfClog = 25ms;

  bool renew(int main, ip::SocketAddress own);

  Descriptor socket_;
  Time full_since_ = kNever;
  Time renew_at_;
};

}  // namespace netshm::net
