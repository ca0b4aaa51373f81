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
  void on_answer() {
    answered_end_ = outstanding_.writer.end();
    if (!awaits_answers_) return;
    promised_end_ = answered_end_;
    awaits_answers_ = responder_.has_answers();
  }
  /// Marks the promises that there are now. Later operations do not hold up the drain.
  void begin_drain() {
    promised_end_ = answered_end_;
    awaits_answers_ = responder_.has_answers();
    for (Outbound& op : outstanding_.all()) op.promised = counts_as_sent(op);
  }
  bool any() const { return (awaits_answers_ && responder_.has_answers()) || backlog() > 0; }
  /// Zero if all that was written of them has arrived. Otherwise any progress changes it.
  uint64_t backlog() const {
    const uint64_t end = std::max(promised_end_, outstanding_.completed_end());
    uint64_t sum = end - std::min(end, outstanding_.delivered());
    for (const Outbound& op : outstanding_.all()) sum += op.promised ? backlog_of(op) : 0;
    return sum;
  }
  /// Whether ending the channel now would break a promise that no error entry would tell of.
  bool would_break_unheard(const CompletionWriter& completions) const {
    // An inject has an error entry of its own, unless nobody listens any more.
    return any() || std::ranges::any_of(outstanding_.all(), [&](const Outbound& op) {
             return is_request(op.frame.kind) && counts_as_sent(op) && backlog_of(op) > 0 &&
                    !completions.reports_failure_of(op.completion);
           });
  }

 private:
  static bool counts_as_sent(const Outbound& op) {
    if (is_request(op.frame.kind)) return op.completion.flags & FI_INJECT;
    // A response with a listener is counted only when it has arrived. One that is in no queue still
    // waits for the operands of its atomic.
    const bool ready = op.stage != Outbound::Stage::queued || op.queue_hook.is_linked();
    return ready && op.error == 0 && !op.completion.listener;
  }

  /// Zero once the peer has all of it. The 1 and the 2 keep a queued operation and an unanswered
  /// RTS apart from that and from each other, so that each step forward changes the number.
  uint64_t backlog_of(const Outbound& op) const {
    if (op.stage == Outbound::Stage::queued) return 1;
    const bool all_cleared = op.cleared > 0 && op.streamed == op.cleared;
    const uint64_t unsent =
        op.frame.flags & Frame::kRts && !all_cleared ? 2 + op.request.size - op.streamed : 0;
    return unsent + op.end - std::min(op.end, outstanding_.delivered());
  }

  Outstanding& outstanding_;
  const Responder& responder_;
  uint64_t answered_end_ = 0;    // where in the stream the last answer ends
  uint64_t promised_end_ = 0;    // the same, of the answers that the drain waits for
  bool awaits_answers_ = false;  // some that were queued when the drain began are still queued
};

}  // namespace netshm
