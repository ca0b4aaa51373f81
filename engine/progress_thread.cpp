#include "engine/progress_thread.hpp"

#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <system_error>

#include "core/lock.hpp"
#include "core/object.hpp"

namespace netshm {
namespace {

// Never destroyed: libfabric cleans up after static destructors, and a child has no thread to join.
std::atomic<ProgressThread*> the_keeper = nullptr;
std::mutex keeper_creation;

constexpr Duration kRetryAfterError = 10ms;

/// The keeper shares cores with ranks that spin. With a short slice, Linux from 6.12 lets it
/// preempt them when it wakes; older kernels ignore the wish, and do so for any sleeper.
void ask_for_prompt_wakeups() {
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t slice_ns, deadline, period;
  } attributes{sizeof attributes, SCHED_OTHER, 0, getpriority(PRIO_PROCESS, 0), 0, 100'000};
  if (sched_getscheduler(0) == SCHED_OTHER) syscall(SYS_sched_setattr, 0, &attributes, 0);
}

/// Also clears an expiry that has not been read.
void set_timer(const Descriptor& timer, Time when) {
  const Duration time = when == kNever ? 0ns : std::max(when.time_since_epoch(), Duration(1));
  const itimerspec setting{.it_value = {.tv_sec = time / 1s, .tv_nsec = time % 1s / 1ns}};
  timerfd_settime(timer.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

}  // namespace

ProgressThread& ProgressThread::instance() {
  const std::lock_guard guard(keeper_creation);
  if (!the_keeper || the_keeper.load()->fork_depth_ != fork_depth())
    the_keeper = new ProgressThread;
  return *the_keeper;
}

void ProgressThread::shut_down() {
  ProgressThread* keeper = the_keeper;
  if (!keeper || keeper->fork_depth_ != fork_depth()) return;
  keeper->stopping_ = true;
  keeper->wake_by(kAtOnce);
  keeper->thread_.join();
  the_keeper = nullptr;
  if (keeper->clients_.empty()) delete keeper;  // else the application has left endpoints open
}

ProgressThread::ProgressThread()
    : timer_(checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "timerfd_create")) {
  epoll_event alarm{.events = EPOLLIN};
  checked(epoll_ctl(events_.get(), EPOLL_CTL_ADD, timer_.get(), &alarm), "epoll_ctl");
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);  // the new thread inherits this
  const std::unique_ptr<sigset_t, void (*)(sigset_t*)> restore(
      &before, [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); });
  try {
    thread_ = std::thread([this] { loop(); });
  } catch (const std::system_error& error) {
    fail(FI_ENOMEM, "cannot start the keeper thread: {}", error.what());
  }
}

void ProgressThread::add(Client& client) {
  const std::lock_guard guard(mutex_);
  client.id_ = ++last_id_;
  clients_.emplace(client.id_, &client);
}

void ProgressThread::remove(Client& client) {
  const std::lock_guard guard(mutex_);
  clients_.erase(client.id_);
}

void ProgressThread::schedule(Client& client, Time when) noexcept {
  Time due = client.due_;
  do {
    if (due <= when) return;
  } while (!client.due_.compare_exchange_weak(due, when));
  // Sequentially consistent with run_due_clients: it sees our time, or we see that it may not have.
  if (when < wake_at_.load()) wake_by(when);
}

// By a timer, so that a later wish does not wake the thread just to have it sleep again.
void ProgressThread::wake_by(Time when) noexcept {
  const std::lock_guard guard(timer_mutex_);
  if (when >= timer_at_) return;
  wake_at_ = timer_at_ = when;
  set_timer(timer_, when);
}

void ProgressThread::watch(const Client& client, int fd, bool once) {
  epoll_event event{.events = EPOLLIN | (once ? EPOLLONESHOT : 0U),
                    .data = {.u64 = uint64_t{client.id_} << 32 | static_cast<uint32_t>(fd)}};
  if (once && epoll_ctl(events_.get(), EPOLL_CTL_MOD, fd, &event) == 0) return;
  checked(epoll_ctl(events_.get(), EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
}

void ProgressThread::unwatch(int fd) noexcept {
  epoll_ctl(events_.get(), EPOLL_CTL_DEL, fd, nullptr);
}

void ProgressThread::loop() noexcept {
  prctl(PR_SET_NAME, "netshm-keeper");
  ask_for_prompt_wakeups();
  Lock::enable_favourites();
  while (!stopping_) {
    run_due_clients();
    if (!stopping_) dispatch_events();
  }
}

void ProgressThread::dispatch_events() {
  std::array<epoll_event, 64> events;
  const int count = epoll_wait(events_.get(), events.data(), events.size(), -1);
  wake_at_ = kAtOnce;
  for (int i = 0; i < count; ++i) {
    const uint64_t token = events[i].data.u64;
    const std::lock_guard guard(mutex_);
    const auto found = clients_.find(token >> 32);
    if (found == clients_.end()) continue;
    Client& client = *found->second;
    if (!succeeds([&] { client.on_ready(static_cast<int>(token)); })) {
      schedule(client, Clock::now() + kRetryAfterError);
    }
  }
}

void ProgressThread::run_due_clients() {
  const std::lock_guard guard(mutex_);
  const Time now = Clock::now();
  for (const auto& [id, pointer] : clients_) {
    Client& client = *pointer;
    if (client.due_.load() > now) continue;
    client.due_ = kNever;
    if (!succeeds([&] { client.run(Clock::now()); })) schedule(client, now + kRetryAfterError);
  }
  const std::lock_guard timer_guard(timer_mutex_);
  wake_at_ = kNever;
  Time next = kNever;
  for (const auto& [id, client] : clients_) next = std::min(next, client->due_.load());
  wake_at_ = timer_at_ = next;
  set_timer(timer_, next);
}

}  // namespace netshm
