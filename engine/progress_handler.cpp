#include "engine/progress_handler.hpp"

#include "core/base/log.hpp"

namespace netshm {
namespace {

// A visit is short, as one progress thread serves all contexts.
constexpr int kPollsPerVisit = 16;
constexpr Duration kLockPatience = 5ms;
// At exit we give a context up after failing this often in a row to get its lock. If a signal
// handler has called exit, it has probably interrupted the lock's holder, who will never go on. In
// an ordinary exit the holder may only be waiting for a core, so we try for longer.
constexpr unsigned kMostFailedExitsInHandler = 20;
constexpr unsigned kMostFailedExits = 200;
// To read the clock in each poll that has brought a message would add to its latency.
constexpr unsigned kFruitfulPollsPerLook = 8;
constexpr int kNoEvent = -1;

bool waits_on(const std::vector<Transport*>& transports, int fd) {
  return std::ranges::any_of(
      transports, [fd](Transport* each) { return std::ranges::count(each->wait_fds(), fd) > 0; });
}

}  // namespace

void ProgressHandler::start(std::vector<Transport*> transports, TransportHost& host,
                            Scheduler& scheduler) {
  std::vector<Transport*> local;
  std::vector<Transport*> network;
  for (Transport* each : transports)
    (each->traits.polls_for_free ? local : network).push_back(each);
  {
    // These do not change while the scheduler knows us, so its thread reads them without the lock.
    const Lock::Guard guard(work_.lock());
    scheduler_ = &scheduler;
    transports_ = std::move(transports);
    local_ = std::move(local);
    network_ = std::move(network);
  }
  scheduler.add(*this);
  const Lock::Guard guard(work_.lock());
  for (Transport* each : transports_) each->start(host);
  started_ = true;
  only_local_ = local_.size() == 1 ? local_.front() : nullptr;
  if (!network_.empty()) policy_.unpark();
  restart_timer(Timer::keepalive);        // a shared queue may hold directed receives already
  set_timer(Timer::transports, kAtOnce);  // the first visit starts to watch for callers
}

void ProgressHandler::stop() {
  if (scheduler_) scheduler_->remove(*this);
}

void ProgressHandler::schedule(Time when) {
  if (scheduler_) scheduler_->schedule(*this, when);
}

void ProgressHandler::schedule_tick(Pace pace) {
  const Time time = now();
  const Time tick = time + ProgressPolicy::tick_of(pace);
  policy_.on_scheduled(time, tick);
  schedule(tick);
}

void ProgressHandler::set_timer(Timer timer, Time when) {
  policy_.set_timer(timer, when);
  schedule(when);
}

void ProgressHandler::restart_timer(Timer timer) {
  if (!started_) return;
  set_timer(timer, now() + (timer == Timer::stall ? ProgressPolicy::kStallPeriod
                                                  : ProgressPolicy::kKeepalivePeriod));
}

void ProgressHandler::request_poll(bool urgent) {
  if (!network_.empty()) policy_.on_network_traffic();
  mark_busy();
  need(urgent ? Pace::fast : Pace::slow);
}

void ProgressHandler::run_timers() {
  const Time time = now();
  if (policy_.take_if_due(Timer::transports, time)) {
    for (Transport* each : transports_) {
      Time next = time + ProgressPolicy::kKeepalivePeriod;  // stays if the call below throws
      succeeds([&] { next = each->on_timer(time); });
      set_timer(Timer::transports, next);
    }
  }
  for (const Timer timer : {Timer::stall, Timer::keepalive}) {
    bool again = policy_.take_if_due(timer, time);
    if (again) succeeds([&] { again = work_.on_timer(timer); });
    if (again) restart_timer(timer);
  }
}

uint64_t ProgressHandler::local_messages() const {
  uint64_t sum = 0;
  for (const Transport* each : local_) sum += each->stats.tx_messages + each->stats.rx_messages;
  return sum;
}

void ProgressHandler::postpone_tick(Time now) {
  policy_.postpone_tick(now, [this](Time tick) { return scheduler_->postpone(*this, tick); });
}

bool ProgressHandler::poll_network() {
  bool worked = false;
  for (Transport* each : network_) worked |= each->poll();
  if (worked) {
    policy_.on_network_traffic();
    // A few polls that send bulk outlast a fast tick.
    if (++fruitful_polls_ % kFruitfulPollsPerLook == 0 || policy_.awaits_fast_tick())
      postpone_tick(now());
  } else {
    const Time time = now();
    postpone_tick(time);
    try_resting(policy_.on_network_silence(time, ticks(), local_messages()));
  }
  return worked;
}

void ProgressHandler::try_resting(ProgressPolicy::Rest how) {
  if (how == ProgressPolicy::Rest::none || arm(network_) != kNever) return;
  policy_.rest(how);
  if (!watch_once(network_)) policy_.unpark();
}

Time ProgressHandler::arm(const std::vector<Transport*>& transports) {
  Time deadline = kNever;
  for (Transport* each : transports) deadline = std::min(deadline, each->arm());
  return deadline;
}

bool ProgressHandler::watch_once(const std::vector<Transport*>& transports) noexcept {
  return succeeds([&] {
    for (const Transport* each : transports) {
      for (const int fd : each->wait_fds()) scheduler_->watch(*this, fd, true);
    }
  });
}

void ProgressHandler::flush_network() { arm(network_); }

Time ProgressHandler::arm_for_application() {
  if (network_.empty()) {
    policy_.on_poll();
  } else {
    policy_.on_arm(local_messages());
  }
  for (int tries = 0;; ++tries) {
    const Time deadline = work_.finish_pending() ? arm(transports_) : kAtOnce;
    if (deadline != kAtOnce || tries == 4) return deadline;
    if (!network_.empty() && tries > 0) policy_.on_network_traffic();
    work_.poll();
  }
}

void ProgressHandler::on_sleep(Time deadline, bool ignores_deadline) {
  if (deadline == kAtOnce) return;
  if (!ignores_deadline) return policy_.on_sleep();
  if (deadline != kNever) need(Pace::fast);
}

uint64_t ProgressHandler::all_messages() const {
  uint64_t sum = local_messages();
  for (const Transport* each : network_) sum += each->stats.tx_messages + each->stats.rx_messages;
  return sum;
}

bool ProgressHandler::fall_dormant(Waker& waker) {
  if (has_foreign_owner) return false;
  if (!dormant_) {
    const Time deadline = work_.finish_pending() ? arm(transports_) : kAtOnce;
    if (deadline == kAtOnce) return false;
    if (deadline != kNever) need(Pace::slow);  // the visit will keep the time
    messages_when_dormant_ = all_messages();
    dormant_ = true;  // before the thread can get an event
    if (!watch_once(transports_)) {
      wake();
      return false;
    }
  }
  wakers_.push_back(waker);
  return true;
}

void ProgressHandler::wake() noexcept {
  dormant_ = false;
  while (!wakers_.empty()) {
    Waker& waker = wakers_.front();
    wakers_.pop_front();
    waker.on_awake();
  }
}

void ProgressHandler::on_tick(Time now) {
  const ProgressPolicy::Step step = policy_.on_tick(now);
  step.visit || dormant_ ? visit(kNoEvent) : schedule(step.next_tick);
}

void ProgressHandler::on_readable(int fd) {
  const ProgressPolicy::Step step = policy_.on_readable(now());
  if (!waits_on(transports_, fd)) return visit(fd);
  // A descriptor in the thread's epoll set slows each arrival, even after its one event has fired.
  // It is removed before unpark(), because after that the application may park the network again,
  // and we would remove the new watch.
  // The transport's other descriptor goes too, or its next arrival would cause a visit, which would
  // watch both again.
  for (const Transport* each : transports_) {
    const WaitFds fds = each->wait_fds();
    if (step.visit || std::ranges::count(fds, fd) == 0) continue;
    for (const int watched : fds) scheduler_->unwatch(watched);
  }
  waits_on(network_, fd) ? policy_.unpark() : void(was_rung_ = true);
  // The application does not poll a dormant context, whatever it has done lately.
  step.visit || dormant_ ? visit(kNoEvent) : schedule(step.next_tick);
}

void ProgressHandler::visit(int fd) {
  const Lock::Attempt attempt(work_.lock(), kLockPatience);
  if (!attempt) return schedule(policy_.on_failed_visit(now()));
  if (!started_) return;
  policy_.begin_visit();
  bool expects_local_work = false;
  Time deadline = now() + ProgressPolicy::kSlowTick;  // stays if the call below throws
  succeeds([&] {
    if (fd != kNoEvent) {
      for (Transport* each : transports_) each->on_event(fd);
      work_.on_event();
    }
    run_timers();
    deadline = has_foreign_owner ? kNever : poll_and_watch(expects_local_work);
  });
  schedule(policy_.end_visit(now(), deadline, expects_local_work));
}

/// Returns when to visit again.
Time ProgressHandler::poll_and_watch(bool& expects_local_work) {
  int polls = 0;
  while (polls < kPollsPerVisit && work_.poll()) ++polls;
  const bool finished = polls < kPollsPerVisit && work_.finish_pending();
  const bool waits = work_.watch_peers();
  const bool served = work_.served_rma();  // then more accesses will probably follow
  expects_local_work = !local_.empty() && (automatic_ || waits || served);
  // Probes and their answers are no reason to wake it.
  const bool was_rung = std::exchange(was_rung_, false);
  if (dormant_ && (was_rung || (polls > 0 && waits) || all_messages() != messages_when_dormant_))
    wake();
  if (!finished) return kAtOnce;

  Time deadline = arm(network_);
  if (deadline != kNever && !network_.empty()) policy_.unpark();
  bool watched = watch_once(network_);
  if (dormant_ || policy_.arms_doorbell(expects_local_work)) {
    deadline = std::min(deadline, arm(local_));
    watched &= watch_once(local_);
  }
  return watched ? deadline : std::min(deadline, now() + ProgressPolicy::kSlowTick);
}

Time ProgressHandler::on_exit(Time deadline) {
  if (failed_exits_ >= (deadline == kNever ? kMostFailedExits : kMostFailedExitsInHandler))
    return kNever;
  const Lock::Attempt attempt(work_.lock(), kLockPatience);
  failed_exits_ = attempt ? 0 : failed_exits_ + 1;
  if (!attempt) return kAtOnce;
  if (!started_) return kNever;
  run_timers();
  return work_.on_exit(deadline);
}

}  // namespace netshm
