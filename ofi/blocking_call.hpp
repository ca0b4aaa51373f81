#pragma once

#include <optional>

#include "core/base/clock.hpp"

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
  BlockingCall(int timeout, OnSignal on_signal);
  BlockingCall(const BlockingCall&) = delete;
  BlockingCall& operator=(const BlockingCall&) = delete;
  ~BlockingCall();

  /// Whether the time is up or a signal has come. The caller asks before each sleep.
  bool is_over();
  /// Sleeps until `fd` is readable, `limit` has come, or the call is over.
  void sleep(int fd, Time limit);

 private:
  const Time deadline_;
  const OnSignal on_signal_;
  std::optional<sigset_t> callers_mask_;  // set once we have blocked signals
  bool interrupted_ = false;
  unsigned rounds_ = 0;
};

}  // namespace netshm
