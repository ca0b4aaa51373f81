#include "ofi/wait_object.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <thread>

#include "core/base/log.hpp"

namespace netshm {
namespace {

/// Runs also when pthread_cancel unwinds the stack.
template <class Action>
struct AtScopeEnd {
  Action action;
  ~AtScopeEnd() { action(); }
};
template <class Action>
AtScopeEnd(Action) -> AtScopeEnd<Action>;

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
  if (!shared_.exchange(true)) armed_ = true;  // an application may poll it without fi_trywait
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
  uncancellably(eventfd_write, event_.get(), 1);
}

void WaitObject::arm() {
  if (!shared_) {
    const std::lock_guard guard(mutex_);
    open_descriptors();
  }
  eventfd_t count = 0;
  if (rings_ > 0 && uncancellably(eventfd_read, event_.get(), &count) == 0)
    rings_ -= static_cast<int64_t>(count);
  armed_ = true;
}

void WaitObject::start_round(bool led) {
  const std::lock_guard guard(mutex_);
  led_ = led;
  for (const Descriptor& follower : followers_) uncancellably(eventfd_write, follower.get(), 1);
}

void WaitObject::lead(BlockingCall& call, const Preparation& prepare,
                      const std::function<bool()>& done) {
  const AtScopeEnd step_down{[this] {
    // This thread is awake again, so later completions need not write to the eventfd, unless the
    // application also waits on the descriptor.
    if (!shared_) armed_ = false;
    start_round(false);
  }};
  arm();
  start_round(true);  // a follower that checked before arm() must check again
  const Time limit = prepare();
  if (limit != kAtOnce && !done()) call.sleep(epoll_.get(), limit);
}

void WaitObject::follow(BlockingCall& call, const std::function<bool()>& done,
                        std::unique_lock<std::mutex> guard) {
  if (spare_eventfds_.empty()) spare_eventfds_.push_back(make_eventfd());
  const auto own = spare_eventfds_.begin();
  followers_.splice(followers_.end(), spare_eventfds_, own);
  guard.unlock();
  const AtScopeEnd leave{[&] {
    guard.lock();
    spare_eventfds_.splice(spare_eventfds_.end(), followers_, own);
    eventfd_t rings = 0;
    uncancellably(eventfd_read, own->get(), &rings);
  }};
  if (!done()) call.sleep(own->get(), kNever);
}

void WaitObject::sleep(BlockingCall& call, const Preparation& prepare,
                       const std::function<bool()>& done) {
  if (kind_ == FI_WAIT_YIELD) return std::this_thread::yield();
  std::unique_lock guard(mutex_);
  open_descriptors();
  if (std::exchange(led_, true)) return follow(call, done, std::move(guard));
  guard.unlock();
  lead(call, prepare, done);
}

}  // namespace netshm
