// A message that names no completion level completes *early*: as soon as we hold a copy of it, as a
// send on a socket does. Its sender then never waits while the receiver computes. From then on it
// is like an inject, which a close delivers and whose failure has an error entry without a context.
//
// The copy is usually the one that the path makes as the frame is written. Still, the completion
// comes only from a poll, and only once the bytes have left. The application may go and compute
// after it, and bytes that stay behind would have to wait for the progress thread. Only if nothing
// has moved for kPatience do we complete what has not left, and copy what is not written.
#pragma once

#include "engine/outstanding.hpp"

namespace netshm {

/// A session's sends that may complete early, and have not completed.
class EarlySends {
 public:
  struct Queue;

  EarlySends(Queue& queue, Outstanding& outstanding) : queue_(queue), outstanding_(outstanding) {}

  /// If the route has moved, the send leaves its old session's list.
  void add(Outbound& op) {
    op.early_hook.unlink();
    sends_.push_back(op);
  }
  /// Has the next poll look at the sends.
  void schedule();

 private:
  static constexpr Duration kPatience = 50us;

  bool complete(bool patient);
  bool has_stalled();

  Queue& queue_;
  Outstanding& outstanding_;
  List<Outbound, &Outbound::early_hook> sends_;  // they complete in this order
  Hook hook_;
  uint64_t progress_ = 0;  // the bytes that were written and delivered, as of `moved_at_`
  Time moved_at_;
};

/// The sessions of one context that have such sends.
struct EarlySends::Queue {
  /// Returns whether any send has completed. One who is about to sleep is not `patient`.
  bool complete(bool patient);

  ProgressHandler& progress;
  List<EarlySends, &EarlySends::hook_> due;
};

inline void EarlySends::schedule() {
  if (sends_.empty() || hook_.is_linked()) return;
  queue_.due.push_back(*this);
  queue_.progress.mark_busy();
}

}  // namespace netshm
