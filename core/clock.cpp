#include "core/clock.hpp"

#include <poll.h>

#include <algorithm>

namespace netshm {

bool await_readable(int fd, Time deadline) {
  pollfd watched{.fd = fd, .events = POLLIN};
  if (deadline == kNever) return ppoll(&watched, 1, nullptr, nullptr) > 0;
  const Duration left = std::max(deadline - Clock::now(), Duration::zero());
  const timespec timeout{.tv_sec = left / 1s, .tv_nsec = left % 1s / 1ns};
  return ppoll(&watched, 1, &timeout, nullptr) > 0;
}

}  // namespace netshm
