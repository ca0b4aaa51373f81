#pragma once

#include "engine/responder.hpp"

namespace netshm {

/// A *promise* is what counts as sent though the peer does not have it yet: an inject, a send that
/// completed once it was copied, or the response to a request that has taken effect here. These are
/// one session's. A Drain waits for them, and their loss is reported.
class Promises {
 public:
  Promises(Outstanding& outstanding, const Responder& responder)
      : outstanding_(outstanding), responder_(responder) {}

  /// The Responder has begun a frame that is an answer.
  void on_answer();
  /// Marks the promises that there are now. Later operations do not hold up the drain.
  void begin_drain();
  bool any() const { return (awaits_answers_ && responder_.has_answers()) || backlog() > 0; }
  /// Zero if all that was written of them has arrived. Otherwise any progress changes it.
  uint64_t backlog() const;
  /// Whether ending the channel now would break a promise that no error entry would tell of.
  bool would_break_unheard(const CompletionWriter& completions) const;

 private:
  uint64_t backlog_of(const Outbound& op) const;

  Outstanding& outstanding_;
  const Responder& responder_;
  uint64_t answered_end_ = 0;    // where in the stream the last answer ends
  uint64_t promised_end_ = 0;    // the same, of the answers that the drain waits for
  bool awaits_answers_ = false;  // some that were queued when the drain began are still queued
};

}  // namespace netshm
