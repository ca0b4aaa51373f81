// The wait with which an endpoint closes, or its process exits.
//
// A drain waits for the Promises that there were when it began, until none of them has made
// progress for the peer timeout. Other bytes that are on their way get one second.
#pragma once

#include "core/os/signal_handler.hpp"
#include "engine/session_table.hpp"

namespace netshm {

/// How long to sleep between two looks: an eighth of the time for which nothing has happened.
constexpr Duration drain_pause(Duration idle) { return std::clamp<Duration>(idle / 8, 50us, 20ms); }

/// The drain of one context. It needs that context's lock.
class Drain {
 public:
  /// A `peer_timeout` of zero means never.
  Drain(SessionTable& sessions, Duration peer_timeout)
      : sessions_(sessions), peer_timeout_(peer_timeout) {
    for (Session& each : sessions_.all()) each.promises.begin_drain();
  }

  /// `flushed` says that the context has nothing left to write, and its paths nothing to repeat.
  bool is_over(bool flushed) const {
    if (given_up_) return true;
    if (!flushed && waits_for_other_bytes_) return false;
    return std::ranges::none_of(sessions_.all(), [](Session& each) { return each.promises.any(); });
  }
  /// Follows each poll, and returns how long to sleep before the next. If the promises have stalled
  /// for too long, or the `deadline` of a Hurry has passed, they are lost and the drain is over.
  Duration after_poll(bool worked, Time deadline) {
    const Time now = Clock::now();
    if (worked) worked_at_ = now;
    waits_for_other_bytes_ = since_start_.waited(now, kLongestStep) < kPatienceForOtherBytes;
    if (now >= deadline) {
      give_up(FI_EINTR, "a signal handler could wait for it no longer");
    } else if (has_stalled(now)) {
      give_up(FI_ETIMEDOUT, "it has taken nothing for FI_NET_PEER_TIMEOUT");
    }
    return drain_pause(now - worked_at_);
  }

 private:
  static constexpr Duration kPatienceForOtherBytes = 1s;
  // Measuring the backlog visits every operation.
  static constexpr Duration kMeasuringPeriod = 50ms;
  // A longer gap between two looks is time in which this process did not run.
  static constexpr Duration kLongestStep = 200ms;

  /// Only the promises count as progress, so that other traffic cannot hold up a close for ever.
  bool has_stalled(Time now) {
    if (peer_timeout_ == 0s || now - measured_at_ < kMeasuringPeriod) return false;
    measured_at_ = now;
    uint64_t backlog = 0;
    for (const Session& each : sessions_.all()) backlog += each.promises.backlog();
    if (std::exchange(backlog_, backlog) != backlog) since_progress_ = Patience(now);
    return since_progress_.waited(now, kLongestStep) >= peer_timeout_;
  }
  void give_up(int error, const char* cause) {
    given_up_ = true;
    for (const Session& each : sessions_.all()) {
      if (each.promises.any()) sessions_.note_loss(each.peer().failure(error, cause));
    }
  }

  SessionTable& sessions_;
  const Duration peer_timeout_;
  Time worked_at_ = Clock::now();
  Time measured_at_ = worked_at_;
  Patience since_start_{worked_at_};
  Patience since_progress_{worked_at_};
  uint64_t backlog_ = 0;  // when it was last measured
  bool waits_for_other_bytes_ = true;
  bool given_up_ = false;
};

/// A signal handler that exits or closes wants the process gone, so it waits only for a second.
/// This belongs to the thread that called exit or fi_close, which asks it after each sleep.
class Hurry {
 public:
  /// kNever, unless the wait has lasted a moment and turns out to be in a handler.
  Time deadline() {
    // Most closes and exits are over before it is worth walking the stack.
    if (Clock::now() - start_ >= 10ms && !std::exchange(has_looked_, true))
      in_handler_ = in_signal_handler();
    return in_handler_ ? start_ + kPatienceInSignalHandler : kNever;
  }

 private:
  static constexpr Duration kPatienceInSignalHandler = 1s;

  const Time start_ = Clock::now();
  bool has_looked_ = false;
  bool in_handler_ = false;
};

}  // namespace netshm
