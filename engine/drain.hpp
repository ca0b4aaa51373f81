// The wait with which an endpoint closes, or its process exits.
//
// A drain waits for the Promises that there were when it began, until none of them has made
// progress for the peer timeout. Other bytes that are on their way get one second.
#pragma once

#include "engine/session_table.hpp"

namespace netshm {

/// The drain of one context. It needs that context's lock.
class Drain {
 public:
  /// A `peer_timeout` of zero means never.
  Drain(SessionTable& sessions, Duration peer_timeout);

  /// `flushed` says that the context has nothing left to write, and its paths nothing to repeat.
  bool is_over(bool flushed) const;
  /// Follows each poll, and returns how long to sleep before the next. If the promises have stalled
  /// for too long, or the `deadline` of a Hurry has passed, they are lost and the drain is over.
  Duration after_poll(bool worked, Time deadline);

 private:
  bool has_stalled(Time now);
  void give_up(int error, const char* cause);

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
  Time deadline();

 private:
  const Time start_ = Clock::now();
  bool has_looked_ = false;
  bool in_handler_ = false;
};

/// How long to sleep between two looks: an eighth of the time for which nothing has happened.
constexpr Duration drain_pause(Duration idle) { return std::clamp<Duration>(idle / 8, 50us, 20ms); }

}  // namespace netshm
