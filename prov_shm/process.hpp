#pragma once

#include <sys/types.h>

#include "core/base/clock.hpp"
#include "core/base/io_list.hpp"
#include "core/os/descriptor.hpp"

namespace netshm::shm {

/// Lifts Yama's rule that only a process's ancestors may copy to and from it.
void let_peers_copy();

/// The process at the other end of a channel, as far as copying to and from it goes.
///
/// Its pid may be 0, or somebody else's, across namespaces and forks. So the pid is used only after
/// the peer's random cookie has been read back through it, and only while the socket shows that
/// the peer has not ended and freed it.
class Process {
 public:
  explicit Process(const Descriptor& socket) : socket_(socket) {}

  void identify(pid_t pid, uint64_t cookie, uint64_t cookie_address);
  /// Learnt by trying. Seccomp or Yama may refuse at any time, and on either side alone.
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
