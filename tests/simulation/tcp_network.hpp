// TCP between simulated devices: ordered bytes with a delay and a rate, partial sends and reads,
// retries while the way is blocked, refusals and resets. It has no congestion control.
#pragma once

#include <deque>
#include <functional>

#include "prov_efa_like/device/tcp_port.hpp"

namespace netshm::test {

class World;
class SimulatedTcpPort;

/// What a NAT or a firewall does with a packet.
enum class Passage { forwarded, dropped, rejected };

/// What the ports of one world share.
class TcpNetwork {
 public:
  /// Resets one end of every connection, or both, as a middlebox might.
  void reset_all(bool both_ends);

  std::function<Passage(const Address& from, const Address& to)> firewall;
  size_t buffer = 4 * kMiB;  // bytes that may be sent and not read yet
  bool cuts_reads = false;   // at random places
  bool is_scarce = false;    // the descriptor of each new socket
  size_t connections = 0;    // that have been made
  size_t most_sockets = 0;   // that one port has had at once

 private:
  friend SimulatedTcpPort;
  std::vector<SimulatedTcpPort*> ports_;
};

class SimulatedTcpPort final : public net::TcpPort {
 public:
  /// `wake` is called when events() may have something new.
  SimulatedTcpPort(World& world, const Address& address, double mbit, size_t capacity,
                   std::function<void()> wake);
  ~SimulatedTcpPort() override;

  std::unique_ptr<net::TcpSocket> dial(const net::Route& route) override;
  std::unique_ptr<net::TcpSocket> accept() override;
  void listen(bool on) noexcept override { listening_ = on; }
  std::span<const Event> events() noexcept override;
  int fd() const override { return descriptor; }
  size_t capacity() const override { return capacity_; }

  int descriptor = 0;

 private:
  friend TcpNetwork;
  struct End;
  class Socket;
  using EndPointer = std::shared_ptr<End>;

  EndPointer add_end(const Address& remote);
  EndPointer end_for(const Address& remote) const;
  std::unique_ptr<net::TcpSocket> socket_of(const EndPointer& end);

  World& world_;
  const Address address_;
  const double mbit_;
  const size_t capacity_;
  const std::function<void()> wake_;
  bool listening_ = true;
  Time link_free_at_;
  std::vector<EndPointer> ends_;
  std::vector<Event> events_;
};

}  // namespace netshm::test
