#include "engine/early_sends.hpp"

namespace netshm {

bool EarlySends::Queue::complete(bool patient) {
  bool any = false;
  for (auto next = due.begin(); next != due.end();) any |= next++->complete(patient);
  return any;
}

/// For a send that has stalled. Returns whether the application may have its buffer back.
bool EarlySends::free_buffer(Outbound& op) {
  // One that the path is to copy has asked for no acknowledgement, so it must not wait for one.
  const bool may_copy = allowance_ > 0 || op.held_by_path > 0;
  if (op.reads_buffer() && !(may_copy && outstanding_.copy_source(op))) return false;
  allowance_ -= std::min<size_t>(allowance_, op.request.size);
  active_at_ = queue_.progress.now();
  return true;
}

void EarlySends::renew_allowance() {
  if (outstanding_.backlog() < kBurst / 16 && queue_.progress.now() - active_at_ >= kPatience)
    allowance_ = kBurst;
}

void EarlySends::on_keepalive() {
  const bool stuck = std::exchange(progress_at_keepalive_, progress()) == progress();
  allowance_ = stuck ? SIZE_MAX : std::min(allowance_, kBurst);
  if (stuck && !sends_.empty()) outstanding_.writer.schedule();
}

bool EarlySends::has_stalled() {
  const Time now = queue_.progress.now();
  if (std::exchange(progress_, progress()) != progress()) moved_at_ = now;
  return now - moved_at_ >= kPatience;
}

bool EarlySends::complete(bool patient) {
  const FrameWriter& writer = outstanding_.writer;
  Channel& channel = writer.channel;
  if (channel.unsent() > 0) channel.flush(Flush::now);  // a burst may have been held back
  const uint64_t left = writer.position() - channel.unsent();
  bool any = false;
  while (!sends_.empty() && writer.is_open()) {
    Outbound& op = sends_.front();
    if (op.request.size > channel.eager_limit) {  // it may have to wait for its receive
      sends_.pop_front();
      continue;
    }
    op.holds_up_early_sends = outstanding_.is_near_refusal(op);
    if (op.holds_up_early_sends) break;
    const bool has_left = op.stage == Outbound::Stage::unacknowledged && op.end <= left;
    if (op.reads_buffer() || !has_left) {
      if (patient && !has_stalled()) return any;
      patient = false;  // those behind it have stalled too
      op.holds_up_early_sends = !free_buffer(op);
      if (op.holds_up_early_sends) break;
      queue_.progress.need(ProgressHandler::Pace::fast);
    }
    sends_.pop_front();
    outstanding_.complete_early(op);
    any = true;
  }
  hook_.unlink();
  return any;
}

}  // namespace netshm
