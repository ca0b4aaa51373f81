#include "core/base/clock.hpp"

#include <poll.h>

#include <algorithm>

#include "core/os/cancellation.hpp"

namespace netshm {

int await_readable_cancellably(int fd, Time deadline, const sigset_t* mask) {
  pollfd watched{.fd = fd, .events = POLLIN};
  before_cancellation_point();
  if (deadline == kNever) return ppoll(&watched, 1, nullptr, mask);
  const Duration left = std::max(deadline - Clock::now(), Duration::zero());
  const timespec timeout{.tv_sec = left / 1s, .tv_nsec = left % 1s / 1ns};
  return ppoll(&watched, 1, &timeout, mask);
}

bool await_readable(int fd, Time deadline) {
  const NoCancellation guard;
  return await_readable_cancellably(fd, deadline, nullptr) > 0;
}

}  // namespace netshm
