#include "ofi/wait_object.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <thread>

#include "core/log.hpp"

namespace netshm {
namespace {

void add_to_epoll(const Descriptor& epoll, int fd) {
  epoll_event event{.events = EPOLLIN};
  if (epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &event) != 0 && errno != EEXIST) {
    checked(-1, "epoll_ctl");
  }
}

}  // namespace

void WaitObject::open_descriptors() {
  if (epoll_) return;
  Descriptor epoll = make_epoll();
  Descriptor event = make_eventfd();
  add_to_epoll(epoll, event.get());
  for (const int source : sources_) add_to_epoll(epoll, source);
  epoll_ = std::move(epoll);
  event_ = std::move(event);
}

int WaitObject::share_fd() {
  const std::lock_guard guard(mutex_);
  open_descriptors();
  if (!shared_.exchange(true)) armed_ = true;  // for those who poll it without fi_trywait
  return epoll_.get();
}

void WaitObject::add_source(int fd) {
  if (fd < 0) return;
  const std::lock_guard guard(mutex_);
  sources_.reserve(sources_.size() + 1);
  if (epoll_) add_to_epoll(epoll_, fd);
  sources_.push_back(fd);
}

void WaitObject::remove_source(int fd) {
  const std::lock_guard guard(mutex_);
  const auto found = std::ranges::find(sources_, fd);
  if (found == sources_.end()) return;
  sources_.erase(found);
  if (epoll_ && std::ranges::find(sources_, fd) == sources_.end()) {
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
  }
}

void WaitObject::wake() {
  if (!armed_.exchange(false)) return;
  ++rings_;
  eventfd_write(event_.get(), 1);
}

void WaitObject::arm() {
  if (!shared_) {
    const std::lock_guard guard(mutex_);
    open_descriptors();
  }
  eventfd_t count = 0;
  if (rings_ > 0 && eventfd_read(event_.get(), &count) == 0) rings_ -= static_cast<int64_t>(count);
  armed_ = true;
}

void WaitObject::start_round(bool led) {
  const std::lock_guard guard(mutex_);
  led_ = led;
  ++round_;
  followers_.notify_all();
}

void WaitObject::sleep(Time deadline, const Preparation& prepare,
                       const std::function<bool()>& done) {
  if (kind_ == FI_WAIT_YIELD) return std::this_thread::yield();
  std::unique_lock guard(mutex_);
  open_descriptors();
  if (std::exchange(led_, true)) {
    const uint64_t round = round_;
    guard.unlock();
    if (done()) return;
    guard.lock();
    followers_.wait_until(guard, std::min(deadline, Clock::now() + 1h),
                          [&] { return round_ != round; });
    return;
  }
  guard.unlock();
  try {
    arm();
    start_round(true);  // followers that looked before we armed must look again
    const Time limit = prepare();
    if (limit != kAtOnce && !done()) await_readable(epoll_.get(), std::min(limit, deadline));
  } catch (const std::exception&) {
    start_round(false);
    throw;
  }
  // What we complete ourselves next need not ring, unless the application waits on the descriptor.
  if (!shared_) armed_ = false;
  start_round(false);
}

}  // namespace netshm
