// Descriptors and mappings that a forked child does not keep: a child that held our sockets would
// hide its parent's death from every peer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "core/os/fork.hpp"

namespace netshm {

class Descriptor {
 public:
  Descriptor() = default;
  /// Owns the descriptor that `call` returns. If that is negative, the result is empty, and errno
  /// is as `call` left it.
  template <class Call>
  static Descriptor open(Call&& call) {
    const ForkDelay until_it_is_ours;
    return Descriptor(call());
  }
  /// Owns a descriptor that is open already. A fork before this call would have kept it.
  explicit Descriptor(int fd);
  /// Refers to somebody else's descriptor, which is closed neither here nor in a forked child.
  static Descriptor borrow(int fd);
  Descriptor(Descriptor&& other) noexcept { *this = std::move(other); }
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(borrowed_, other.borrowed_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  bool is_borrowed() const { return borrowed_; }
  /// Gives the descriptor up without closing it.
  void release();

 private:
  int fd_ = -1;
  bool borrowed_ = false;
};

/// A shared mapping of a file. It may hold other processes' bytes, so core dumps leave it out.
class Mapping {
 public:
  Mapping() = default;
  Mapping(const Descriptor& file, size_t size, uint64_t offset = 0, bool writable = true);
  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping();

  void* data() const { return data_; }
  size_t size() const { return size_; }
  void include_in_core_dumps() const;

 private:
  void* data_ = nullptr;
  size_t size_ = 0;
};

/// `ulimit -n`.
size_t descriptor_limit();
/// Whether a descriptor that only makes a peer faster must be done without, so that the application
/// keeps half of its limit, and the last eighth in any case.
bool exceeds_our_share(const Descriptor& newest);

Descriptor make_eventfd();
Descriptor make_epoll();
/// Makes `epoll` readable whenever `fd` is. The call may be repeated.
void add_to_epoll(const Descriptor& epoll, int fd);

}  // namespace netshm
