#include "engine/frame_writer.hpp"

namespace netshm {

void FrameWriter::schedule() {
  if (!hook_.is_linked()) queue_.due.push_back(*this);
  queue_.progress.mark_busy();
}

bool FrameWriter::Queue::pump() {
  decltype(due) round;
  round.swap(due);
  bool wrote = false;
  while (!round.empty()) wrote |= round.front().source.pump();  // which unschedules it
  return wrote;
}

void FrameWriter::begin(const Frame& frame, const RequestHeader& request, Outbound* op,
                        const IoList& body, WriteOptions options) {
  NETSHM_ASSERT(!busy() && body.size() == frame.length);
  store(head_.data(), frame);
  if (frame.flags & Frame::kHasId) store(head_.data() + sizeof frame, request);
  head_size_ = head_size(frame);
  size_ = head_size_ + frame.length;
  sent_ = 0;
  op_ = op;
  body_ = body;
  options_ = options;
  if (!op) return;
  op->queue_hook.unlink();
  op->stage = Outbound::Stage::writing;
  op->end = end();
}

bool FrameWriter::write() {
  while (busy()) {
    const size_t of_head = std::min(sent_, head_size_);
    const Bytes head(head_.data() + of_head, head_size_ - of_head);
    const Bytes body = body_.run_at(sent_ - of_head);
    const size_t taken = channel.write(head, body, options_);
    sent_ += taken;
    position_ += taken;
    if (taken < head.size() + body.size()) return false;
  }
  if (copy_.size() > 0) copy_ = {};
  return true;
}

Outbound* FrameWriter::take_op() {
  if (op_) staging.on_written(*op_);
  return std::exchange(op_, nullptr);
}

void FrameWriter::stop_reading(const Outbound& op, BufferPool& copies) noexcept {
  try {
    channel.end_zero_copy();
    if (op_ == &op) {
      Buffer copy = copies.take(body_.size());
      body_.gather(copy.data());
      body_ = IoList(copy.bytes());
      copy_ = std::move(copy);
      options_.zero_copy = false;
    }
  } catch (const std::bad_alloc&) {
    close();
    channel.abort(FI_ENOMEM, "out of memory");
  }
  staging.forget(op);
}

void FrameWriter::close() {
  open_ = false;
  sent_ = size_;
  op_ = nullptr;
  staging = {};
  source.on_closed();
}

}  // namespace netshm
