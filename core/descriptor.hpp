// Descriptors and mappings that a forked child does not keep: a child that held our sockets would
// hide its parent's death from every peer.
#pragma once

#include <cstddef>
#include <utility>

namespace netshm {

/// How many forks lie between the process that loaded us and this one. Whatever was made under
/// another value belongs to an ancestor, and must be left alone.
unsigned fork_depth();

class Descriptor {
 public:
  Descriptor() = default;
  /// Takes over `fd`; a negative value leaves it empty.
  explicit Descriptor(int fd);
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  /// Leaves closing it to somebody else.
  void release();

 private:
  int fd_ = -1;
};

/// A shared, writable mapping of a whole file.
class Mapping {
 public:
  Mapping() = default;
  Mapping(const Descriptor& file, size_t size);
  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping();

  void* data() const { return data_; }

 private:
  void* data_ = nullptr;
  size_t size_ = 0;
};

Descriptor make_eventfd();
Descriptor make_epoll();

}  // namespace netshm
