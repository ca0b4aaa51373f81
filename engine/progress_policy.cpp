#include "engine/progress_policy.hpp"

#include <utility>

namespace netshm {

void ProgressPolicy::on_arm(uint64_t local_messages) {
  on_poll();
  budget_.end_pause();
  // With no local message since the application's last sleep, a datagram may have woken it. Its
  // polls skip a parked network, so that datagram would stay unread and end every further sleep.
  if (std::exchange(local_messages_at_arm_, local_messages) == local_messages) unpark();
}

void ProgressPolicy::on_network_traffic() {
  budget_.on_traffic();
  unpark();
}

ProgressPolicy::Rest ProgressPolicy::on_network_silence(Time now, uint64_t ticks,
                                                        uint64_t local_messages) {
  const NetworkBudget::Silence silence = budget_.on_empty_poll(now, ticks, local_messages);
  const bool parks = silence.local_traffic && silence.length >= kSilenceBeforeParking;
  const bool watches = network_unwatched() && silence.length >= kSilenceBeforeWatching;
  if (!(parks || watches) || now < next_rest_) return Rest::none;
  next_rest_ = now + kSilenceBeforeParking;
  if (!parks) return Rest::watched;
  budget_.end_pause();  // the first poll after unpark() must read the network
  return Rest::parked;
}

void ProgressPolicy::set_timer(Timer timer, Time when) {
  Time& due = timers_[size_t(timer)];
  due = std::min(due, when);
  first_timer_.store(std::ranges::min(timers_), kRelaxed);
}

bool ProgressPolicy::take_if_due(Timer timer, Time now) {
  if (timers_handed_over()) flags_.fetch_and(~kTimers);
  if (now < timers_[size_t(timer)]) return false;
  timers_[size_t(timer)] = kNever;
  first_timer_.store(std::ranges::min(timers_), kRelaxed);
  return true;
}

void ProgressPolicy::look_for_application() {
  const uint64_t polls = polls_.load(kRelaxed);
  present_ = std::exchange(polls_seen_, polls) != polls;
}

ProgressPolicy::Step ProgressPolicy::on_tick(Time now) {
  // A call that finds `asked_` set schedules no tick of its own, and one may have come just before
  // we clear it here. So whenever it was set, one more tick follows.
  const Pace asked = asked_.exchange(Pace::none);
  visit_owed_ |= asked != Pace::none;
  look_for_application();
  // The last look may have been for an arrival just now, and a short pause is no absence.
  present_ |= asked != Pace::fast && now < present_until_;
  if (now >= absent_at_.exchange(kNever, kRelaxed)) present_ = false;
  const bool asleep = asleep_at_.load(kRelaxed) == polls_seen_;

  Time next = first_timer_.load(kRelaxed);
  if (now >= next) {
    if (!present_ || asleep || flags_.fetch_or(kTimers) & kTimers) return {true, kNever};
    next = now + kSlowTick;  // in case the application polls no more
  } else if (!asleep && visit_owed_ && (asked == Pace::none || !present_)) {
    return {true, kNever};
  }
  if (asked != Pace::none) next = std::min(next, now + (asleep ? kSleeperTick : tick_of(asked)));
  return {false, next};
}

ProgressPolicy::Step ProgressPolicy::on_readable(Time now) {
  visit_owed_ = true;
  look_for_application();
  if (present_) present_until_ = now + kSlowTick;
  return present_ ? Step{false, now + kSlowTick} : Step{true, kNever};
}

Time ProgressPolicy::on_failed_visit(Time now) {
  visit_owed_ = true;
  return now + kSleeperTick;
}

void ProgressPolicy::begin_visit() {
  visiting_ = true;
  budget_.end_pause();
  asleep_at_.store(kAwake, kRelaxed);  // the visit may move a sleeper's deadline
}

Time ProgressPolicy::end_visit(Time now, Time deadline, bool expects_local_work) {
  visiting_ = false;
  asked_.store(Pace::none, kRelaxed);
  // Local peers were not asked to wake us, so we must check that the application goes on polling.
  if (expects_local_work && present_) deadline = std::min(deadline, now + kSlowTick);
  visit_owed_ = deadline != kNever;
  return std::min(deadline, first_timer_.load(kRelaxed));
}

}  // namespace netshm
