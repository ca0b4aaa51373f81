#include "ofi/blocking_call.hpp"

#include <pthread.h>

#include <cerrno>
#include <csignal>

#include "core/os/cancellation.hpp"
#include "core/os/signal_handler.hpp"

namespace netshm {

// A call that keeps finding work never sleeps, and must still let signals in now and then.
constexpr unsigned kRoundsBetweenSignalChecks = 16;

BlockingCall::BlockingCall(int timeout, OnSignal on_signal)
    : deadline_(timeout == 0 ? kAtOnce : deadline_after(timeout)), on_signal_(on_signal) {
  if (timeout == 0) return;
  before_cancellation_point();
  pthread_testcancel();
}

BlockingCall::~BlockingCall() {
  if (callers_mask_) pthread_sigmask(SIG_SETMASK, &*callers_mask_, nullptr);
}

bool BlockingCall::is_over() {
  if (deadline_ == kAtOnce) return true;
  if (on_signal_ == OnSignal::returns && !callers_mask_) {
    const sigset_t held = all_signals_but_faults();
    pthread_sigmask(SIG_BLOCK, &held, &callers_mask_.emplace());
  }
  if (++rounds_ % kRoundsBetweenSignalChecks == 0) sleep(-1, kAtOnce);
  return interrupted_ || (deadline_ != kNever && Clock::now() >= deadline_);
}

void BlockingCall::sleep(int fd, Time limit) {
  const sigset_t* mask = callers_mask_ ? &*callers_mask_ : nullptr;
  const int result = await_readable_cancellably(fd, std::min(limit, deadline_), mask);
  interrupted_ |= result < 0 && errno == EINTR && on_signal_ == OnSignal::returns;
}

}  // namespace netshm
