#pragma once

#include <array>
#include <charconv>

#include "core/os/unix_socket.hpp"
#include "core/security/secret.hpp"

namespace netshm::shm {

/// What a sleeping context waits on: a datagram socket with a random name. A peer *rings* it, by
/// sending an empty datagram. One socket serves both directions, for any number of peers.
class Doorbell {
 public:
  Doorbell()
      : id_(random_word()), socket_(unix_socket::listen_at(BellName(id_).get(), SOCK_DGRAM)) {}

  int fd() const { return socket_.get(); }
  uint64_t id() const { return id_; }
  /// Returns false if the kernel had no room for the datagram.
  bool ring(uint64_t other) const {
    const unix_socket::Name name(BellName(other).get());
    return uncancellably(sendto, fd(), nullptr, 0, MSG_NOSIGNAL, name.get(), name.size) == 0;
  }
  void silence() const {
    std::array<mmsghdr, 16> rings{};
    uncancellably(recvmmsg, fd(), rings.data(), rings.size(), 0, nullptr);
  }

 private:
  /// A doorbell's socket name. It is made without allocating, because ring() must not throw.
  class BellName {
   public:
    explicit BellName(uint64_t id)
        : end_(std::to_chars(letters_.data() + 12, letters_.data() + letters_.size(), id, 16).ptr) {
    }
    std::string_view get() const { return {letters_.data(), end_}; }

   private:
    std::array<char, 32> letters_{"netshm-bell."};
    const char* end_;
  };

  uint64_t id_;
  Descriptor socket_;
};

}  // namespace netshm::shm
