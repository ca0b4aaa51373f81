// Descriptors and mappings that a forked child does not keep: a child that held our sockets would
// hide its parent's death from every peer.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "core/os/cancellation.hpp"

namespace netshm {

/// How many forks lie between the process that loaded us and this one. An object that was made at
/// another depth belongs to an ancestor, and must be left alone.
unsigned fork_depth();

/// The one T of this process. A forked child makes its own. It is never destroyed, because
/// libfabric cleans up after static destructors have run.
template <class T>
T& per_process() {
  struct Slot {
    T value;
    const unsigned depth = fork_depth();
    Slot* ancestors = nullptr;  // keeps their slots reachable, for leak checkers
  };
  static std::atomic<Slot*> current = nullptr;
  Slot* known = current;
  if (known && known->depth == fork_depth()) return known->value;
  auto fresh = std::make_unique<Slot>();
  fresh->ancestors = known;
  return current.compare_exchange_strong(known, fresh.get()) ? fresh.release()->value
                                                             : known->value;
}

/// The result of `kMake`, kept for ever. Threads that race may each call `kMake`. A local static
/// would take a lock instead, and a child that was forked meanwhile would wait on it for ever.
template <auto kMake>
const auto& made_once() {
  using T = decltype(kMake());
  static std::atomic<const T*> current = nullptr;
  const T* known = current;
  if (known) return *known;
  std::unique_ptr<const T> fresh(new T(kMake()));
  return current.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
}

/// While a ForkDelay lives, fork() waits for up to a second, and pthread_cancel stays pending. It
/// covers the moments in which a child would inherit something that it could not clean up, such as
/// a descriptor that is not yet in our table. Do not block while holding one.
class [[nodiscard]] ForkDelay : NoCancellation {
 public:
  ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ~ForkDelay();
};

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

Descriptor make_eventfd();
Descriptor make_epoll();
/// Makes `epoll` readable whenever `fd` is. The call may be repeated.
void add_to_epoll(const Descriptor& epoll, int fd);

}  // namespace netshm
