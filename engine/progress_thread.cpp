#include "engine/progress_thread.hpp"

#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <array>

#include "core/base/lock.hpp"
#include "core/base/log.hpp"
#include "core/monitor/monitor.hpp"
#include "core/os/unix_socket.hpp"
#include "core/settings/settings.hpp"
#include "engine/drain.hpp"

namespace netshm {
namespace {

// Never destroyed: libfabric cleans up after static destructors, and a child has no thread to join.
std::atomic<ProgressThread*> the_thread = nullptr;

constexpr Duration kRetryAfterError = 10ms;
constexpr Duration kStuckAtExit = 1s;

/// Also clears an expiry that has not been read.
void set_timer(const Descriptor& timer, Time when) {
  const Duration time = when == kNever ? 0ns : std::max(when.time_since_epoch(), Duration(1));
  const itimerspec setting{.it_value = {.tv_sec = time / 1s, .tv_nsec = time % 1s / 1ns}};
  timerfd_settime(timer.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

}  // namespace

ProgressThread& ProgressThread::instance() {
  struct Creation {
    std::mutex mutex;
  };
  const std::lock_guard guard(per_process<Creation>().mutex);
  if (!the_thread || the_thread.load()->fork_depth_ != fork_depth())
    the_thread = new ProgressThread;
  return *the_thread;
}

void ProgressThread::shut_down() {
  ProgressThread* self = the_thread;
  if (!self || self->fork_depth_ != fork_depth()) return;
  if (monitor::is_open()) self->is_stopped_by_signal_ = in_signal_handler();
  if (self->stopping_.exchange(true) || self->thread_->is_current()) return;
  uint64_t heartbeat = 0;
  Hurry hurry;
  const Time start = Clock::now();
  for (Patience stuck(start); !self->stopped_; pause_for(drain_pause(Clock::now() - start))) {
    self->exit_deadline_ = hurry.deadline();
    set_timer(self->timer_, kAtOnce);  // each time, as other threads may set it too
    const uint64_t latest = self->heartbeat_;
    if (std::exchange(heartbeat, latest) != latest) stuck = Patience(Clock::now());
    if (stuck.waited(Clock::now(), 100ms) >= kStuckAtExit) return;
  }
  self->thread_->join();
  the_thread = nullptr;
  if (self->clients_.empty()) delete self;  // else the application has left endpoints open
}

ProgressThread::ProgressThread()
    : timer_(Descriptor::open(
          [] { return checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "timerfd_create"); })) {
  add_to_epoll(events_, timer_.get());
  // A process with threads cannot change its user namespace, so its map of users is read once here,
  // and not later under a context's lock.
  unix_socket::learn_users();
  thread_.emplace("netshm-progress", Settings::from_environment().progress_cpus,
                  [this] { loop(); });
}

void ProgressThread::add(Client& client) {
  const std::lock_guard guard(mutex_);
  if (client.id == 0) client.id = ++last_id_;  // its watches name it by this id
  clients_.emplace(client.id, &client);
  const std::lock_guard timer_guard(timer_mutex_);
  client.is_listed = true;
  move_timer(client, client.due);
  if (client.due.load() < timer_at_) wake_at(client.due);
}

void ProgressThread::remove(Client& client) {
  const std::lock_guard guard(mutex_);
  clients_.erase(client.id);
  const std::lock_guard timer_guard(timer_mutex_);
  client.is_listed = false;
  move_timer(client, client.due);
}

/// This and wake_at() need `timer_mutex_`.
void ProgressThread::move_timer(Client& client, Time when) {
  if (client.timer_hook.is_linked()) timers_.erase(timers_.iterator_to(client));
  client.due = when;
  if (client.is_listed && when != kNever) timers_.insert(client);
}

/// The thread sleeps on until then.
void ProgressThread::wake_at(Time when) {
  timer_at_ = when;
  set_timer(timer_, when);
}

void ProgressThread::schedule(Client& client, Time when) noexcept {
  if (client.due.load() <= when) return;
  const std::lock_guard guard(timer_mutex_);
  if (client.due.load() <= when) return;
  move_timer(client, when);
  if (when < timer_at_) wake_at(when);
}

bool ProgressThread::postpone(Client& client, Time when) noexcept {
  if (stopping_) return false;  // at exit, our own thread polls with the mutex held
  // The caller holds a context's lock, which our thread takes after this mutex.
  const std::unique_lock guard(mutex_, std::try_to_lock);
  if (!guard) return false;
  const std::lock_guard timer_guard(timer_mutex_);
  move_timer(client, when);
  wake_at(timers_.empty() ? kNever : timers_.begin()->due.load());
  return true;
}

void ProgressThread::watch(Client& client, int fd, bool once) {
  epoll_event event{.events = EPOLLIN | (once ? EPOLLONESHOT : 0U),
                    .data = {.u64 = uint64_t{client.id} << 32 | static_cast<uint32_t>(fd)}};
  if (epoll_ctl(events_.get(), EPOLL_CTL_MOD, fd, &event) == 0) return;
  checked(epoll_ctl(events_.get(), EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
}

void ProgressThread::unwatch(int fd) noexcept {
  epoll_ctl(events_.get(), EPOLL_CTL_DEL, fd, nullptr);
}

void ProgressThread::loop() noexcept {
  Lock::enable_bias();
  while (!stopping_) {
    run_due_clients();
    if (!stopping_) dispatch_events();
  }
  for (Time next; (next = let_clients_exit()) != kNever;) {
    pause_for(std::max(next - Clock::now(), drain_pause(0s)));
    set_timer(timer_, kAtOnce);
    dispatch_events();  // a first contact may still be under way
  }
  stopped_ = true;
}

/// Returns when to call it again, or kNever if all have finished.
Time ProgressThread::let_clients_exit() {
  const std::lock_guard guard(mutex_);
  Time next = kNever;
  for (const auto& item : clients_) {
    succeeds([&] { next = std::min(next, item.second->on_exit(exit_deadline_)); });
    ++heartbeat_;
  }
  return next;
}

void ProgressThread::dispatch_events() {
  std::array<epoll_event, 64> events;
  const int count = epoll_wait(events_.get(), events.data(), events.size(), -1);
  {
    const std::lock_guard guard(timer_mutex_);
    timer_at_ = kAtOnce;
  }
  for (int i = 0; i < count; ++i) {
    const uint64_t token = events[i].data.u64;
    const std::lock_guard guard(mutex_);
    const auto found = clients_.find(token >> 32);
    if (found == clients_.end()) continue;
    Client& client = *found->second;
    if (!succeeds([&] { client.on_readable(static_cast<int>(token)); })) {
      schedule(client, Clock::now() + kRetryAfterError);
    }
  }
}

/// If there is none, it sets the timer for the next.
Scheduler::Client* ProgressThread::take_due_client(Time now) {
  const std::lock_guard guard(timer_mutex_);
  const Time first = timers_.empty() ? kNever : timers_.begin()->due.load();
  if (first > now) {
    wake_at(first);
    return nullptr;
  }
  Client& client = *timers_.begin();
  move_timer(client, kNever);
  return &client;
}

void ProgressThread::run_due_clients() {
  const std::lock_guard guard(mutex_);
  const Time now = Clock::now();
  while (Client* client = take_due_client(now)) {
    if (!succeeds([&] { client->on_tick(Clock::now()); }))
      schedule(*client, now + kRetryAfterError);
    // One that is due again waits for the next round, so that the others get their turn.
    const std::lock_guard timer_guard(timer_mutex_);
    if (client->due.load() <= now) move_timer(*client, now + 1ns);
  }
}

}  // namespace netshm
