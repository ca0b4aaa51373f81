#pragma once

#include "core/os/descriptor.hpp"
#include "core/settings/settings.hpp"
#include "core/tables/address.hpp"

namespace netshm::net {

/// A second socket on a device's port, which is connected to a peer for as long as we talk to no
/// other. The kernel then looks up no route, neither out nor in, which is a seventh of a short
/// message's way. Peers see no difference.
///
/// That peer's datagrams now arrive here, and nobody sleeps on this socket. So its device hangs up
/// before a sleep, and reads on until it is empty. A datagram that arrives later is just lost.
class ConnectedSocket {
 public:
  /// It never connects if the kernel does not let it share the port of `main`.
  ConnectedSocket(const Descriptor& main, const Address& own, const Settings& settings);

  int fd() const { return socket_.get(); }
  bool connected() const { return state_ == State::connected; }
  /// Whether it has hung up, and may still hold datagrams.
  bool draining() const { return state_ == State::draining; }

  /// Counts a send. Returns whether it may take this socket.
  bool carries(const Address& to) {
    if (to != peer_) [[unlikely]] {
      hang_up();
      peer_ = to;
    }
    ++sends_;
    return connected();
  }

  /// For when the main socket is empty, so that nothing there is overtaken.
  void connect_if_due() {
    if (sends_ >= kSendsToConnect && state_ == State::idle) [[unlikely]]
      connect();
  }
  void hang_up();
  void drained() { state_ = State::idle; }

 private:
  enum class State : uint8_t { idle, connected, draining };
  // In a row. Connecting and hanging up cost about as much as one.
  static constexpr uint64_t kSendsToConnect = 32;

  void connect();
  void hang_up_or_close();
  bool point_at(const Address& address);

  Descriptor socket_;
  State state_ = State::idle;
  uint64_t sends_ = 0;
  Address peer_;
  const Address nobody_;
};

}  // namespace netshm::net
