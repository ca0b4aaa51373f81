// A message that names no completion level completes *early*: as soon as we hold a copy of it, as a
// send on a socket does. Its sender then never waits while the receiver computes. From then on it
// is like an inject, which a close delivers and whose failure has an error entry without a context.
//
// The copy is usually the one that the path makes as the frame is written. Still, the completion
// comes only from a poll, and only once the bytes have left. The application may go and compute
// after it, and bytes that stay behind would have to wait for the progress thread. Only if nothing
// has moved for kPatience do we complete what has not left, and copy what is not written.
//
// To hold what cannot leave pays for a burst. A sender that stays ahead of its receiver would gain
// nothing: it would fill the whole send limit, with copies that have left the cache when their turn
// comes. So after kBurst such bytes, sends that cannot leave wait for their acknowledgement. That
// ends when the sender rests, or when the peer has taken nothing for a whole keepalive period.
#pragma once

#include "engine/outstanding.hpp"

namespace netshm {

/// A session's sends that may complete early, and have not completed.
class EarlySends {
 public:
  struct Queue;

  EarlySends(Queue& queue, Outstanding& outstanding) : queue_(queue), outstanding_(outstanding) {}

  void add(Outbound& op) {
    sends_.push_back(op);
    if (allowance_ < kBurst) [[unlikely]]
      renew_allowance();
  }
  /// Whether a send that is written now should be copied.
  bool holds(size_t size) const {
    return allowance_ > 0 || size <= kLongestCopiedPayload ||
           outstanding_.writer.channel.unsent() == 0;
  }
  void on_keepalive();
  /// Has the next poll look at the sends.
  void schedule();

 private:
  static constexpr Duration kPatience = 50us;
  static constexpr size_t kBurst = 2 * kMiB;

  uint64_t progress() const { return outstanding_.writer.position() + outstanding_.delivered(); }
  bool complete(bool patient);
  bool has_stalled();
  bool free_buffer(Outbound& op);
  void renew_allowance();

  Queue& queue_;
  Outstanding& outstanding_;
  List<Outbound, &Outbound::early_hook> sends_;  // they complete in this order
  Hook hook_;
  size_t allowance_ = kBurst;  // bytes that may still complete before they have left
  uint64_t progress_ = 0;      // as of `moved_at_`
  uint64_t progress_at_keepalive_ = 0;
  Time moved_at_;
  Time active_at_;  // kept only while some of the allowance is spent
};

/// The sessions of one context that have such sends.
struct EarlySends::Queue {
  /// Returns whether any send has completed. One who is about to sleep is not `patient`.
  bool complete(bool patient);

  ProgressHandler& progress;
  List<EarlySends, &EarlySends::hook_> due;
};

inline void EarlySends::schedule() {
  if (allowance_ < kBurst) [[unlikely]]
    active_at_ = queue_.progress.now();
  if (sends_.empty() || hook_.is_linked()) return;
  queue_.due.push_back(*this);
  queue_.progress.mark_busy();
}

}  // namespace netshm
