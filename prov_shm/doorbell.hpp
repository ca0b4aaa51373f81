#pragma once

#include "core/os/unix_socket.hpp"

namespace netshm::shm {

/// What a sleeping context waits on: a datagram socket with a random name. A peer *rings* it, by
/// sending an empty datagram. One socket serves both directions, for any number of peers.
class Doorbell {
 public:
  Doorbell();

  int fd() const { return socket_.get(); }
  uint64_t id() const { return id_; }
  /// Returns false if the kernel had no room for the datagram.
  bool ring(uint64_t other) const;
  void silence() const;

 private:
  uint64_t id_;
  Descriptor socket_;
};

}  // namespace netshm::shm
