#pragma once

#include <pthread.h>

#include <cerrno>
#include <csignal>
#include <optional>

#include "core/base/clock.hpp"
#include "core/os/cancellation.hpp"
#include "core/os/signal_handler.hpp"

namespace netshm {

/// One call that waits, such as fi_cq_sread: its timeout, and the effect of signals and cancelling.
///
/// Such a call sleeps and polls by turns, and would miss a signal whose handler ran between two
/// sleeps. A call that must return on a signal therefore blocks signals except while it sleeps.
/// Each method is a cancellation point, so the caller must hold no lock.
class BlockingCall {
 public:
  enum class OnSignal { returns, goes_on };

  /// `timeout` is in milliseconds, and negative for none. With 0 the call is a mere poll.
  BlockingCall(int timeout, OnSignal on_signal)
      : deadline_(timeout == 0 ? kAtOnce : deadline_after(timeout)), on_signal_(on_signal) {
    if (timeout == 0) return;
    before_cancellation_point();
    pthread_testcancel();
  }
  BlockingCall(const BlockingCall&) = delete;
  BlockingCall& operator=(const BlockingCall&) = delete;
  ~BlockingCall() {
    if (callers_mask_) pthread_sigmask(SIG_SETMASK, &*callers_mask_, nullptr);
  }

  /// Whether the time is up or a signal has come. The caller asks before each sleep.
  bool is_over() {
    if (deadline_ == kAtOnce) return true;
    if (on_signal_ == OnSignal::returns && !callers_mask_) {
      const sigset_t held = all_signals_but_faults();
      pthread_sigmask(SIG_BLOCK, &held, &callers_mask_.emplace());
    }
    if (++rounds_ % kRoundsBetweenSignalChecks == 0) sleep(-1, kAtOnce);
    return interrupted_ || (deadline_ != kNever && Clock::now() >= deadline_);
  }
  /// Sleeps until `fd` is readable, `limit` has come, or the call is over.
  void sleep(int fd, Time limit) {
    const sigset_t* mask = callers_mask_ ? &*callers_mask_ : nullptr;
    const int result = await_readable_cancellably(fd, std::min(limit, deadline_), mask);
    interrupted_ |= result < 0 && errno == EINTR && on_signal_ == OnSignal::returns;
  }

 private:
  // A call that keeps finding work never sleeps, and must still let signals in now and then.
  static constexpr unsigned kRoundsBetweenSignalChecks = 16;

  const Time deadline_;
  const OnSignal on_signal_;
  std::optional<sigset_t> callers_mask_;  // set once we have blocked signals
  bool interrupted_ = false;
  unsigned rounds_ = 0;
};

}  // namespace netshm
