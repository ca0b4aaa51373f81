#pragma once

#include <sys/types.h>

#include "core/base/clock.hpp"
#include "core/base/io_list.hpp"
#include "core/os/descriptor.hpp"

namespace netshm::shm {

/// Lifts Yama's rule that only a process's ancestors may copy to and from it.
void let_peers_copy();

/// Copies to and from the process at the other end of a link.
///
/// Across pid namespaces and forks, the socket may give us a pid of 0, or another process's. We use
/// the pid only once we have read the peer's random cookie through it, and only while the socket is
/// up, since a dead peer's pid can be reused.
class Process {
 public:
  explicit Process(const Descriptor& socket) : socket_(socket) {}

  void identify(pid_t pid, uint64_t cookie, uint64_t cookie_address);
  /// Only trying tells: seccomp or Yama may refuse copies at any time, and in one direction alone.
  bool readable();
  bool writable() { return may_write_ && readable(); }

  bool read(const IoList& local, const IoList& remote);
  bool write(const IoList& local, const IoList& remote);
  bool hung_up() const;

 private:
  bool recently_alive();

  const Descriptor& socket_;
  pid_t pid_ = 0;
  uint64_t cookie_ = 0;
  uint64_t cookie_address_ = 0;
  bool verified_ = false;
  bool may_write_ = true;
  Time alive_at_;
};

}  // namespace netshm::shm
