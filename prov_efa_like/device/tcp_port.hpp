// The kernel's TCP, as the layers above see it. Nothing here blocks.
#pragma once

#include <memory>

#include "prov_efa_like/device/device.hpp"

namespace netshm::net {

/// One end of a TCP connection. Destroying it resets the connection.
class TcpSocket {
 public:
  /// What the kernel has learnt of the path. The counts are of the socket's whole life.
  struct Condition {
    uint32_t segments = 0;
    uint32_t losses = 0;
    Duration round_trip{};
    Duration shortest_round_trip{};
    double rate = 0;  // bytes in a nanosecond
  };

  virtual ~TcpSocket() = default;

  // These two return a number of bytes, which is 0 if there is no room or nothing has come, or a
  // negated errno if the connection has ended or could not be made.
  virtual ssize_t send(std::span<const iovec> parts) noexcept = 0;
  virtual ssize_t receive(std::span<const iovec> parts) noexcept = 0;
  /// Has TcpPort::events() name `link` when there are bytes, or if we `await_room`, room.
  virtual bool watch(TcpLink& link, bool await_room) noexcept = 0;
  /// The bytes that the peer's kernel has not acknowledged.
  virtual size_t in_flight() const noexcept = 0;
  virtual Condition condition() const noexcept = 0;

  Route route;
  bool is_scarce = false;  // the process is running out of descriptors
};

/// A device's TCP port, which has the number of its datagram port. Calls leave from that port too,
/// so TCP needs no further ports, and a caller's source proves its name as a datagram's does.
class TcpPort {
 public:
  struct Event {
    TcpLink* link;  // null if callers are waiting
    bool readable;  // or ended
    bool writable;
  };

  virtual ~TcpPort() = default;

  // These two return null if there is no socket, and set errno. Both may throw std::bad_alloc.
  virtual std::unique_ptr<TcpSocket> dial(const Route& route) = 0;
  virtual std::unique_ptr<TcpSocket> accept() = 0;
  /// While we do not listen, callers wait in the kernel.
  virtual void listen(bool on) noexcept = 0;
  /// Valid until the next call.
  virtual std::span<const Event> events() noexcept = 0;
  /// Readable while there are events.
  virtual int fd() const = 0;
  /// How many connections to peers it may hold.
  virtual size_t capacity() const = 0;
};

}  // namespace netshm::net
