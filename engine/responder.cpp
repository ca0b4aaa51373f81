#include "engine/responder.hpp"

namespace netshm {
namespace {

bool has_succeeded(const Inbound& sink) {
  return sink.stage == Inbound::Stage::owes_response && sink.error == 0;
}

}  // namespace

void Responder::send(Outbound& response) {
  response.request.size = response.source.size();
  queued_in_order_ += (response.frame.flags & Frame::kInline) != 0;
  responses_.push_back(response);
  writer.schedule();
}

Outbound& Responder::take_response() {
  Outbound& response = responses_.front();
  responses_.pop_front();
  queued_in_order_ -= (response.frame.flags & Frame::kInline) != 0;
  return response;
}

void Responder::respond_in_order(int error, Buffer&& fetched) {
  const uint64_t count = std::exchange(unconfirmed_, 0) + 1;
  const uint64_t first = Frame::first_word(Kind::response, Frame::kInline, fetched.size());
  if (queued_in_order_ == 0 && writer.write_now(first, count, error, fetched.data())) {
    writer.channel.transport.stats.tx_bytes += fetched.size();
    return;
  }
  Outbound& response = outstanding_.add_response(count, std::move(fetched));
  response.frame.flags = Frame::kInline;
  response.error = error;
  response.source = IoList(response.copy.bytes());
  send(response);
}

bool Responder::confirm_now() {
  constexpr uint64_t kFirst = Frame::first_word(Kind::response, Frame::kInline, 0);
  if (!may_confirm() || !writer.write_now(kFirst, unconfirmed_, 0)) return false;
  unconfirmed_ = 0;
  return true;
}

void Responder::reply(Inbound& sink) {
  replies_.push_back(sink);
  writer.schedule();
}

void Responder::free_sink(Inbound& sink) {
  --sinks_;
  inbounds_.give_back(sink);
}

void Responder::grant(Credit credit, int64_t byte_window, bool recall) {
  if (grant_) credit += Credit::unpack(grant_->tag);
  const uint8_t flags = recall ? Frame::kRecall : 0;
  grant_.reset();
  // Under a foreign owner the first grant cannot wait for a pump, which only its application runs.
  if (writer.write_now(Frame::first_word(Kind::credit, flags, 0), credit.packed(), byte_window))
    return;
  grant_ = {Kind::credit, flags, 0, 0, 0, credit.packed(), uint64_t(byte_window)};
  writer.schedule();
}

void Responder::refund(Credit credit) {
  refund_ += credit;
  if (refund_ != Credit{}) writer.schedule();
}

void Responder::forget_credit() {
  grant_.reset();
  refund_ = {};
}

Responder::Control Responder::begin_control_frame() {
  bool answers = false;
  if (grant_) {
    writer.begin(*std::exchange(grant_, {}));
  } else if (refund_ != Credit{}) {
    writer.begin({.kind = Kind::refund, .tag = std::exchange(refund_, {}).packed()});
  } else if (!replies_.empty()) {
    answers = has_succeeded(replies_.front());
    begin_reply(replies_.front());
  } else if (may_confirm()) {
    answers = true;
    writer.begin(
        {.kind = Kind::response, .flags = Frame::kInline, .tag = std::exchange(unconfirmed_, 0)});
  } else {
    return Control::none;
  }
  return answers ? Control::answer : Control::other;
}

bool Responder::has_answers() const {
  return has_confirmations() || std::ranges::any_of(replies_, has_succeeded);
}

void Responder::begin_reply(Inbound& sink) {
  sink.reply_hook.unlink();
  if (sink.stage == Inbound::Stage::owes_response) {
    writer.begin({.kind = Kind::response, .tag = sink.request.id, .data = uint64_t(sink.error)});
    return free_sink(sink);
  }
  NETSHM_ASSERT(sink.stage == Inbound::Stage::owes_cts);
  writer.begin({Kind::cts, Frame::kHasId, 0, 0, 0, sink.request.id, sink.expected},
               {.id = Pool<Inbound>::number_of(sink), .size = sink.head_start});
  sink.stage = Inbound::Stage::cleared;
}

}  // namespace netshm
