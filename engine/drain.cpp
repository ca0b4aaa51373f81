#include "engine/drain.hpp"

#include "core/os/signal_handler.hpp"

namespace netshm {
namespace {

constexpr Duration kPatienceForOtherBytes = 1s;
constexpr Duration kPatienceInSignalHandler = 1s;
// Measuring the backlog visits every operation.
constexpr Duration kMeasuringPeriod = 50ms;
// A longer gap between two looks is time in which this process did not run.
constexpr Duration kLongestDrainStep = 200ms;

}  // namespace

Drain::Drain(SessionTable& sessions, Duration peer_timeout)
    : sessions_(sessions), peer_timeout_(peer_timeout) {
  for (Session& each : sessions_.all()) each.promises.begin_drain();
}

bool Drain::is_over(bool flushed) const {
  if (given_up_) return true;
  if (!flushed && waits_for_other_bytes_) return false;
  return std::ranges::none_of(sessions_.all(), [](Session& each) { return each.promises.any(); });
}

Duration Drain::after_poll(bool worked, Time deadline) {
  const Time now = Clock::now();
  if (worked) worked_at_ = now;
  waits_for_other_bytes_ = since_start_.waited(now, kLongestDrainStep) < kPatienceForOtherBytes;
  if (now >= deadline) {
    give_up(FI_EINTR, "a signal handler could wait for it no longer");
  } else if (has_stalled(now)) {
    give_up(FI_ETIMEDOUT, "it has taken nothing for FI_NET_PEER_TIMEOUT");
  }
  return drain_pause(now - worked_at_);
}

/// Only the promises count as progress, so that other traffic cannot hold up a close for ever.
bool Drain::has_stalled(Time now) {
  if (peer_timeout_ == 0s || now - measured_at_ < kMeasuringPeriod) return false;
  measured_at_ = now;
  uint64_t backlog = 0;
  for (const Session& each : sessions_.all()) backlog += each.promises.backlog();
  if (std::exchange(backlog_, backlog) != backlog) since_progress_ = Patience(now);
  return since_progress_.waited(now, kLongestDrainStep) >= peer_timeout_;
}

void Drain::give_up(int error, const char* cause) {
  given_up_ = true;
  for (const Session& each : sessions_.all()) {
    if (each.promises.any()) sessions_.note_loss(each.peer().failure(error, cause));
  }
}

Time Hurry::deadline() {
  // Most closes and exits are over before it is worth walking the stack.
  if (Clock::now() - start_ >= 10ms && !std::exchange(has_looked_, true))
    in_handler_ = in_signal_handler();
  return in_handler_ ? start_ + kPatienceInSignalHandler : kNever;
}

}  // namespace netshm
