#pragma once

#include <poll.h>
#include <sys/prctl.h>
#include <sys/types.h>

#include "core/base/clock.hpp"
#include "core/base/io_list.hpp"
#include "core/base/log.hpp"
#include "core/monitor/monitor.hpp"
#include "core/os/descriptor.hpp"

namespace netshm::shm {

/// Lifts Yama's rule that only a process's ancestors may copy to and from it.
inline void let_peers_copy() {
  // A process can name only one tracer, so we allow any. EINVAL means that there is no Yama.
  if (prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0) != 0 && errno != EINVAL)
    log::warn("FI_SHM_PTRACER has no effect: prctl: {}", error_name(errno));
}

/// Copies to and from the process at the other end of a link.
///
/// Across pid namespaces and forks, the socket may give us a pid of 0, or another process's. We use
/// the pid only once we have read the peer's random cookie through it, and only while the socket is
/// up, since a dead peer's pid can be reused.
class Process {
 public:
  explicit Process(const Descriptor& socket) : socket_(socket) {}

  void identify(pid_t pid, uint64_t cookie, uint64_t cookie_address) {
    pid_ = pid;
    cookie_ = cookie;
    cookie_address_ = cookie_address;
  }
  /// Only trying tells: seccomp or Yama may refuse copies at any time, and in one direction alone.
  bool readable() {
    if (pid_ <= 0 || verified_) return pid_ > 0;
    uint64_t found = 0;
    const IoList remote(reinterpret_cast<void*>(cookie_address_), sizeof found);
    verified_ =
        copy_with(process_vm_readv, pid_, IoList(&found, sizeof found), remote) && found == cookie_;
    if (!verified_) {
      monitor::tell("two-copies", monitor::Often::once, "text={}", error_name(errno));
      log::info("cannot copy from process {} ({}): large transfers take two copies", pid_,
                error_name(errno));
      pid_ = 0;
    }
    return verified_;
  }
  bool writable() { return may_write_ && readable(); }

  bool read(const IoList& local, const IoList& remote) {
    if (!readable()) return false;
    if (copy_with(process_vm_readv, pid_, local, remote)) return recently_alive();
    if (errno != EFAULT) pid_ = 0;  // after a mere fault, other pages can still be copied
    return false;
  }
  bool write(const IoList& local, const IoList& remote) {
    if (!writable() || !recently_alive()) return false;
    if (copy_with(process_vm_writev, pid_, local, remote)) return true;
    may_write_ = errno == EFAULT;
    return false;
  }
  bool hung_up() const {
    pollfd state{.fd = socket_.get(), .events = POLLRDHUP};
    return uncancellably(poll, &state, 1, 0) > 0;
  }

 private:
  // After we have seen the socket up, we trust the pid for this long: none is reused so fast.
  static constexpr Duration kAliveFor = 1ms;
  static bool copy_with(decltype(process_vm_readv) copy, pid_t pid, const IoList& local,
                        const IoList& remote) {
    errno = EFAULT;  // a short copy sets no errno, and means a fault
    return copy(pid, local.parts().data(), local.parts().size(), remote.parts().data(),
                remote.parts().size(), 0) == static_cast<ssize_t>(local.size());
  }

  bool recently_alive() {
    const Time now = Clock::now();
    if (now - alive_at_ < kAliveFor) return true;
    if (hung_up()) return false;
    alive_at_ = now;
    return true;
  }

  const Descriptor& socket_;
  pid_t pid_ = 0;
  uint64_t cookie_ = 0;
  uint64_t cookie_address_ = 0;
  bool verified_ = false;
  bool may_write_ = true;
  Time alive_at_;
};

}  // namespace netshm::shm
