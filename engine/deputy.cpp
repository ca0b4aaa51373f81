#include "engine/deputy.hpp"

#include "engine/engine.hpp"

namespace netshm {
namespace {

// An absence is noticed within two ticks, and held data must leave within a millisecond.
constexpr Duration tick_of(Deputy::Pace pace) {
  return pace == Deputy::Pace::fast ? 350us : 2000us;
}
constexpr Duration kSleeperTick = 50ms;
constexpr Duration kSweepPeriod = 200ms;
// Other engines wait for the keeper too.
constexpr int kPollsPerVisit = 16;

}  // namespace

void Deputy::start(ProgressThread& keeper) {
  keeper.add(*this);
  keeper_ = &keeper;
}

void Deputy::stop() {
  if (keeper_) keeper_->remove(*this);
  keeper_ = nullptr;
}

void Deputy::ask(Pace pace) {
  asked_.store(pace, std::memory_order_relaxed);
  if (keeper_) keeper_->schedule(*this, Clock::now() + tick_of(pace));
}

void Deputy::start_watch() {
  if (!keeper_) return;
  watching_ = true;
  next_sweep_ = Clock::now() + kSweepPeriod;
  set_alarm(next_sweep_);
}

void Deputy::set_alarm(Time when) {
  if (when < alarm_.load(std::memory_order_relaxed)) alarm_.store(when, std::memory_order_relaxed);
  if (keeper_) keeper_->schedule(*this, when);
}

void Deputy::listen(int fd) {
  if (keeper_) keeper_->watch(*this, fd, false);
}

void Deputy::ignore(int fd) {
  if (keeper_) keeper_->unwatch(fd);
}

bool Deputy::mind_nic() noexcept {
  return keeper_ && succeeds([&] { keeper_->watch(*this, engine_.nic_fd(), true); });
}

bool Deputy::application_polled() {
  const uint64_t polls = polls_.load(std::memory_order_relaxed);
  return std::exchange(polls_seen_, polls) != polls;
}

void Deputy::run(Time now) {
  if (now >= alarm_.load(std::memory_order_relaxed)) ring_alarm(now);
  // A call that saw its wish still standing has made no other, so one that we wipe is honoured by
  // one more visit, even to a sleeper.
  const Pace asked = asked_.exchange(Pace::none, std::memory_order_relaxed);
  const bool present = application_polled();
  const bool asleep = asleep_at_.load(std::memory_order_relaxed) == polls_seen_;
  if (asked != Pace::none && (present || asleep)) {
    keeper_->schedule(*this, now + (asleep ? kSleeperTick : tick_of(asked)));
  } else if (!asleep) {
    stand_in(now, present);
  }
  keeper_->schedule(*this, alarm_.load(std::memory_order_relaxed));
}

void Deputy::ring_alarm(Time now) {
  const Lock::Guard guard(engine_.lock());
  distrust_sleeper();
  alarm_.store(kNever, std::memory_order_relaxed);
  if (now >= next_sweep_) {
    next_sweep_ = now + kSweepPeriod;  // first, so that a sweep that throws is repeated
    set_alarm(next_sweep_);
    watching_ = !engine_.has_foreign_owner && engine_.sweep();
    if (!watching_) next_sweep_ = kNever;
  }
  set_alarm(std::min(next_sweep_, engine_.on_alarm(now)));
}

void Deputy::stand_in(Time now, bool present) {
  const Lock::Guard guard(engine_.lock());
  distrust_sleeper();
  if (engine_.has_foreign_owner) return;
  int polls = 0;
  while (polls < kPollsPerVisit && engine_.poll()) ++polls;
  // A doorbell costs local senders a system call, so it is armed only if we have cause to listen.
  const bool needs_doorbell = engine_.progresses_itself() || engine_.has_transfers();
  Time next = polls == kPollsPerVisit ? kAtOnce : engine_.arm_paths(needs_doorbell && !present);
  if (needs_doorbell && present) next = std::min(next, now + tick_of(Pace::slow));
  if (engine_.nic_fd() >= 0 && !mind_nic()) next = std::min(next, now + tick_of(Pace::slow));
  if (needs_doorbell && !present && engine_.doorbell_fd() >= 0) {
    keeper_->watch(*this, engine_.doorbell_fd(), true);
  }
  asked_.store(Pace::none, std::memory_order_relaxed);
  keeper_->schedule(*this, next);
}

void Deputy::on_ready(int fd) {
  if (fd == engine_.nic_fd() || fd == engine_.doorbell_fd()) {
    if (fd == engine_.nic_fd()) engine_.wake_nic();
    if (application_polled()) {
      keeper_->unwatch(fd);  // even a spent watch would slow each arrival
      return keeper_->schedule(*this, Clock::now() + tick_of(Pace::slow));
    }
  } else {
    const Lock::Guard guard(engine_.lock());
    engine_.on_local_event(fd);
  }
  stand_in(Clock::now(), application_polled());
}

}  // namespace netshm
