// The memory that two contexts share, and how its file gets from the caller to the other.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include "core/os/unix_socket.hpp"
#include "peer_api/transport.hpp"

namespace netshm::memory {

/// A stream of bytes with one writer and one reader. No value of the positions leads out of it.
class Ring {
 public:
  size_t room() const { return kSize - std::min(written_ - read_, kSize); }

  size_t write(Bytes bytes) {
    bytes = bytes.first(std::min(bytes.size(), room()));
    const size_t at = written_ % kSize;
    const size_t before_the_end = std::min(bytes.size(), kSize - at);
    copy_bytes(&bytes_[at], bytes.first(before_the_end));
    copy_bytes(&bytes_[0], bytes.subspan(before_the_end));
    written_ += bytes.size();
    return bytes.size();
  }

  /// The next bytes, as far as they are in one piece.
  Bytes unread() const {
    const size_t at = read_ % kSize;
    return {&bytes_[at], std::min(written_ - read_, kSize - at)};
  }
  void consume(size_t size) { read_ += size; }

 private:
  static constexpr size_t kSize = 64 * kKiB;

  std::atomic<size_t> written_;
  std::atomic<size_t> read_;
  std::array<std::byte, kSize> bytes_;
};

struct Hello {
  uint64_t name;
  uint8_t context;
  PeerInfo info;
};

/// One context's half of a segment, which starts as zeros. The atomics are sequentially consistent,
/// so either a context that sets `asleep` sees a change to a ring, or its peer sees `asleep`.
struct Side {
  Hello hello;
  std::atomic<uint32_t> asleep;
  std::atomic<uint32_t> departed;
  Ring outgoing;
};

/// The caller's side comes first.
using Segment = std::array<Side, 2>;

inline Descriptor make_segment_file() {
  Descriptor file = Descriptor::open(
      [] { return checked(memfd_create("netshm-memory", MFD_CLOEXEC), "memfd_create"); });
  checked(ftruncate(file.get(), sizeof(Segment)), "ftruncate");
  return file;
}

/// One byte on a Unix socket, which may bring a file with it.
class FileMessage {
 public:
  bool send(const Descriptor& socket, const Descriptor& file) {
    cmsghdr* header = CMSG_FIRSTHDR(&message_);
    header->cmsg_len = CMSG_LEN(sizeof(int));
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    store(CMSG_DATA(header), file.get());
    return sendmsg(socket.get(), &message_, MSG_NOSIGNAL) == 1;
  }

  /// Returns as recv(2) does.
  ssize_t receive(const Descriptor& socket, Descriptor& file) {
    const ssize_t result = recvmsg(socket.get(), &message_, MSG_CMSG_CLOEXEC);
    const cmsghdr* header = result > 0 ? CMSG_FIRSTHDR(&message_) : nullptr;
    if (header) file = Descriptor(load<int>(CMSG_DATA(header)));
    return result;
  }

 private:
  char byte_ = 0;
  iovec data_{&byte_, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control_{};
  msghdr message_{nullptr, 0, &data_, 1, control_.data(), control_.size()};
};

}  // namespace netshm::memory
