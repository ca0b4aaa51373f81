#include "engine/early_sends.hpp"

namespace netshm {

bool EarlySends::Queue::complete(bool patient) {
  bool any = false;
  for (auto next = due.begin(); next != due.end();) any |= next++->complete(patient);
  return any;
}

bool EarlySends::has_stalled() {
  const Time now = queue_.progress.now();
  const uint64_t progress = outstanding_.writer.position() + outstanding_.delivered();
  if (std::exchange(progress_, progress) != progress) moved_at_ = now;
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
    if (op.request.size > channel.eager_limit) {
      sends_.pop_front();
      continue;
    }
    if (op.reads_buffer() || op.stage != Outbound::Stage::unacknowledged || op.end > left) {
      if (patient && !has_stalled()) return any;
      patient = false;
      op.holds_up_early_sends = !outstanding_.copy_source(op);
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
