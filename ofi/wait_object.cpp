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
  for (const auto& [context, fds] : sources_) {
    for (const int fd : fds) add_to_epoll(epoll, fd);
  }
  opened_at_ = fork_depth();
  epoll_ = std::move(epoll);
  event_ = std::move(event);
}

int WaitObject::share_fd() {
  const std::lock_guard guard(mutex_);
  open_descriptors();
  if (!shared_.exchange(true)) armed_ = true;  // an application may poll it without fi_trywait
  return epoll_.get();
}

void WaitObject::add_sources(const void* context, std::vector<int> fds) {
  std::erase_if(fds, [](int fd) { return fd < 0; });
  const std::lock_guard guard(mutex_);
  try {
    for (size_t i = 0; epoll_ && i < fds.size(); ++i) add_to_epoll(epoll_, fds[i]);
    sources_.emplace(context, fds);
  } catch (const std::exception&) {
    unwatch(fds);
    throw;
  }
}

void WaitObject::remove_sources(const void* context) {
  const std::lock_guard guard(mutex_);
  if (const auto removed = sources_.extract(context)) unwatch(removed.mapped());
}

void WaitObject::unwatch(const std::vector<int>& fds) {
  if (!epoll_) return;
  for (const int fd : fds) epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
}

void WaitObject::announce_room() {
  room_news_.announce();
  wake();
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
  if (room_news_.is_owed_to_another()) wake();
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
