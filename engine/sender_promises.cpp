// The part of a Sender that knows what counts as sent and has not arrived. See drain.hpp.
#include "engine/sender.hpp"

namespace netshm {
namespace {

bool counts_as_sent(const Outbound& op) {
  if (is_request(op.frame.kind)) return op.completion.flags & FI_INJECT;
  // A response with a listener is counted only when it has arrived. One that is in no queue still
  // waits for the operands of its atomic.
  const bool ready = op.stage != Outbound::Stage::queued || op.queue_hook.is_linked();
  return ready && op.error == 0 && !op.completion.listener;
}

/// The first two say that the peer is gone: its endpoint is closed, or its process has ended. The
/// last ends our own close, whose drain has reported what it gave up.
bool needs_no_report(int error) {
  return error == FI_ECONNRESET || error == FI_ECONNREFUSED || error == FI_ESHUTDOWN;
}

}  // namespace

/// How much of the stream the peer gets even if we are gone.
uint64_t Sender::delivered() const {
  return path_.completes_on_write ? writer_.position() : acknowledged_;
}

/// Zero if all of the operation has been delivered. Otherwise it changes as that gets on.
uint64_t Sender::backlog_of(const Outbound& op) const {
  if (op.stage == Outbound::Stage::queued) return 1;
  const bool all_cleared = op.cleared > 0 && op.streamed == op.cleared;
  const uint64_t unsent =
      op.frame.flags & Frame::kRts && !all_cleared ? 2 + op.request.size - op.streamed : 0;
  return unsent + op.end - std::min(op.end, delivered());
}

void Sender::begin_drain() {
  promised_end_ = std::max(promised_end_, answered_end_);
  promises_answers_ = owed_.has_answers();
  for (Outbound& op : outbounds_) op.promised = counts_as_sent(op);
}

void Sender::note_answer() {
  answered_end_ = writer_.end();
  if (!promises_answers_) return;
  promised_end_ = answered_end_;
  promises_answers_ = owed_.has_answers();
}

bool Sender::has_promises() const {
  return (promises_answers_ && owed_.has_answers()) || promised_end_ > delivered() ||
         std::ranges::any_of(
             outbounds_, [this](const Outbound& op) { return op.promised && backlog_of(op) > 0; });
}

uint64_t Sender::promised_backlog() const {
  uint64_t sum = promised_end_ - std::min(promised_end_, delivered());
  for (const Outbound& op : outbounds_) sum += op.promised ? backlog_of(op) : 0;
  return sum;
}

/// Before the channel's end fails all operations. An inject has its own error entry, unless nobody
/// listens any more.
void Sender::check_for_loss(const Failure& failure) {
  const auto fails_unheard = [this](const Outbound& op) {
    return is_request(op.frame.kind) && counts_as_sent(op) && backlog_of(op) > 0 &&
           !completions_.reports_failure_of(op.completion);
  };
  if (has_promises() || std::ranges::any_of(outbounds_, fails_unheard)) shared_.note_loss(failure);
}

void Sender::Shared::note_loss(const Failure& failure) {
  if (needs_no_report(failure.error)) return;
  log::warn("what counted as sent may be lost: {}", failure.text());
  if (loss == 0) loss = failure.error;
}

}  // namespace netshm
