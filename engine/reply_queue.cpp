#include "engine/reply_queue.hpp"

namespace netshm {
namespace {

bool has_succeeded(const Inbound& sink) {
  return sink.stage == Inbound::Stage::owes_response && sink.error == 0;
}

}  // namespace

Inbound& ReplyQueue::open_sink() {
  Inbound& sink = inbounds_.take();
  debt_ += kHeaderCost;
  return sink;
}

void ReplyQueue::free_sink(Inbound& sink) {
  debt_ -= kHeaderCost;
  inbounds_.give_back(sink);
}

void ReplyQueue::add_response(Outbound& response) {
  response.request.size = response.source.size();
  queued_in_order_ += (response.frame.flags & Frame::kInline) != 0;
  responses_.push_back(response);
}

Outbound& ReplyQueue::take_response() {
  Outbound& response = responses_.front();
  responses_.pop_front();
  queued_in_order_ -= (response.frame.flags & Frame::kInline) != 0;
  return response;
}

const Frame& ReplyQueue::add_grant(Credit credit, int64_t byte_window, bool recall) {
  if (grant_) credit += Credit::unpack(grant_->tag);
  const uint8_t flags = recall ? Frame::kRecall : 0;
  return grant_.emplace(Frame{
      .kind = Kind::credit, .flags = flags, .tag = credit.packed(), .data = uint64_t(byte_window)});
}

ReplyQueue::Control ReplyQueue::begin_control_frame(FrameWriter& writer) {
  bool answers = false;
  if (grant_) {
    writer.begin(*std::exchange(grant_, {}));
  } else if (has_refund()) {
    writer.begin({.kind = Kind::refund, .tag = std::exchange(refund_, {}).packed()});
  } else if (!replies_.empty()) {
    answers = has_succeeded(replies_.front());
    begin_reply(replies_.front(), writer);
  } else if (confirmations_due() > 0) {
    answers = true;
    writer.begin({.kind = Kind::response, .flags = Frame::kInline, .tag = take_confirmations()});
  } else {
    return Control::none;
  }
  return answers ? Control::answer : Control::other;
}

bool ReplyQueue::has_answers() const {
  return has_confirmations() || std::ranges::any_of(replies_, has_succeeded);
}

void ReplyQueue::begin_reply(Inbound& sink, FrameWriter& writer) {
  sink.reply_hook.unlink();
  if (sink.stage == Inbound::Stage::owes_response) {
    writer.begin({.kind = Kind::response, .tag = sink.request.id, .data = uint64_t(sink.error)});
    return free_sink(sink);
  }
  NETSHM_ASSERT(sink.stage == Inbound::Stage::owes_cts);
  writer.begin({Kind::cts, Frame::kHasId, 0, 0, 0, sink.request.id, sink.expected},
               {.id = Pool<Inbound>::number_of(sink)});
  sink.stage = Inbound::Stage::cleared;
}

}  // namespace netshm
