#pragma once

#include <optional>

#include "core/base/clock.hpp"

namespace netshm {

/// One call of fi_cq_sread or its like: its timeout, and what signals and pthread_cancel do to it.
///
/// Such a call may sleep and make progress many times, and a handler that ran between two sleeps
/// would go unnoticed. So a call that returns on a signal holds signals back, and lets them in only
/// while it sleeps. Each method is a cancellation point, so the caller holds no lock.
class BlockingCall {
 public:
  enum class OnSignal { returns, goes_on };

  /// `timeout` is in milliseconds, and negative for none. With 0 the call is a mere poll.
  BlockingCall(int timeout, OnSignal on_signal);
  BlockingCall(const BlockingCall&) = delete;
  BlockingCall& operator=(const BlockingCall&) = delete;
  ~BlockingCall();

  /// Whether it must return with nothing. Asked before each sleep.
  bool is_over();
  /// Until `fd` is readable, `limit` has come, or the call is over.
  void sleep(int fd, Time limit);

 private:
  const Time deadline_;
  const OnSignal on_signal_;
  std::optional<sigset_t> callers_mask_;  // once signals are held back
  bool interrupted_ = false;
  unsigned rounds_ = 0;
};

}  // namespace netshm
