// How a channel's queues become frames. Replies go first, because the peer waits for them, then
// requests in their order, then the bytes of cleared offers, a frame at a time.
#include "engine/engine.hpp"
#include "engine/sender.hpp"

namespace netshm {
namespace {

void begin_frame(Channel& channel, const Frame& frame, const Ticket& ticket = {}) {
  Channel::Outgoing& outgoing = channel.outgoing;
  store(outgoing.head.data(), frame);
  if (frame.flags & Frame::kTicketed) store(outgoing.head.data() + sizeof frame, ticket);
  outgoing.head_size = head_size(frame);
  outgoing.sent = 0;
  outgoing.body.clear();
  if (!is_request(frame.kind)) {
    channel.last_reply_end = channel.written + outgoing.head_size + frame.length;
  }
}

/// Returns whether the rest of the current frame went in.
bool write_frame(Channel& channel) {
  Channel::Outgoing& outgoing = channel.outgoing;
  while (outgoing.active()) {
    const size_t of_head = std::min(outgoing.sent, outgoing.head_size);
    const Bytes head(outgoing.head.data() + of_head, outgoing.head_size - of_head);
    const Bytes body = outgoing.body.run_at(outgoing.sent - of_head);
    const size_t taken = channel.write(head, body, outgoing.lend);
    outgoing.sent += taken;
    channel.written += taken;
    if (taken < head.size() + body.size()) return false;
  }
  return true;
}

/// Such a send is done once the channel has a copy of it.
bool ends_when_written(const Outbound& op) {
  return (op.ending.flags & (FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE)) == FI_INJECT_COMPLETE &&
         !(op.frame.flags & Frame::kTicketed) && op.frame.length <= limits::kInjectSize;
}

bool must_offer(const Channel& channel, const Outbound& op) {
  const size_t size = op.source.size();
  if (is_matched(op.frame.kind) && channel.headers_only) return size > kTinyPayload;
  return size > channel.eager_limit && op.copy.size() == 0 && op.frame.kind != Kind::atomic;
}

}  // namespace

void Sender::schedule(Channel& channel) {
  if (!channel.pump_hook.is_linked()) scheduled_.push_back(channel);
  engine_.stir();
}

bool Sender::pump() {
  List<Channel, &Channel::pump_hook> due;
  due.swap(scheduled_);
  bool wrote = false;
  while (!due.empty()) wrote |= pump(due.front(), false);
  return wrote;
}

bool Sender::pump(Channel& channel, bool may_hold) {
  const bool confirmed =
      channel.unconfirmed > 0 && answer_at_once(channel, channel.unconfirmed, 0, {});
  if (confirmed) channel.unconfirmed = 0;
  const uint64_t before = channel.written;
  bool full = false;
  while (channel.open && (channel.outgoing.active() || next_frame(channel))) {
    full = !write_frame(channel);
    if (full) break;
    frame_written(channel);
  }
  channel.pump_hook.unlink();
  if (full) schedule(channel);
  channel.express = channel.open && !full && channel.requests.empty() && !channel.headers_only &&
                    channel.loose_reads + channel.loose_writes == 0;
  if (channel.written == before) return confirmed;
  channel.push(may_hold);
  return true;
}

bool Sender::next_frame(Channel& channel) {
  if (Channel::Allowance& allowance = channel.allowance; allowance.untold) {
    allowance.untold = false;
    begin_frame(channel, {.kind = Kind::credit,
                          .tag = static_cast<uint64_t>(std::exchange(allowance.unsent_grant, 0)),
                          .data = allowance.headers_only});
  } else if (!channel.owed.empty()) {
    start_owed(channel, channel.owed.front());
  } else if (!channel.answers.empty()) {
    start(channel, channel.answers.front());
  } else if (channel.unconfirmed > 0) {
    begin_frame(channel, {.kind = Kind::answer,
                          .flags = Frame::kBrief,
                          .tag = std::exchange(channel.unconfirmed, 0)});
  } else if (!channel.requests.empty() && may_start(channel, channel.requests.front())) {
    start(channel, channel.requests.front());
  } else if (!channel.streams.empty()) {
    start_data(channel, channel.streams.front());
  } else {
    return false;
  }
  return true;
}

bool Sender::may_start(const Channel& channel, const Outbound& op) const {
  if (channel.credit <= 0 || (op.ending.flags & FI_FENCE && channel.started > 0)) return false;
  return channel.loose_writes == 0 && (channel.loose_reads == 0 || op.frame.kind == Kind::read);
}

void Sender::start(Channel& channel, Outbound& op) {
  Channel::Outgoing& outgoing = channel.outgoing;
  Frame& frame = op.frame;
  if (op.error != 0) frame.data = op.error;  // an answer whose region has closed
  const bool offers = must_offer(channel, op);
  if (offers) frame.flags |= Frame::kOffer | Frame::kTicketed;
  frame.length = offers ? 0 : static_cast<uint32_t>(op.source.size());
  if (is_request(frame.kind)) {
    frame.regions = static_cast<uint8_t>(op.regions.count);
    copy_bytes(outgoing.head.data() + sizeof(Frame) + sizeof(Ticket),
               std::as_bytes(op.regions.all()));
    channel.credit -= credit_cost(frame, op.ticket);
    ++channel.started;
    ++channel.stats.tx_messages;
    op.loose = orders_rma_ && (frame.kind == Kind::read || (frame.kind == Kind::write && offers));
    if (op.loose) ++(frame.kind == Kind::read ? channel.loose_reads : channel.loose_writes);
  }
  if (offers && op.source.size() > channel.eager_limit) {
    const MutableBytes room(outgoing.head.data() + head_size(frame), kLongestDescriptor);
    frame.descriptor = static_cast<uint8_t>(channel.expose(op, room));
  }
  channel.stats.tx_bytes += op.source.size();

  begin_frame(channel, frame, op.ticket);
  if (!offers) outgoing.body = op.source;
  outgoing.op = &op;
  outgoing.lend = !ends_when_written(op);
  op.queue_hook.unlink();
  op.stage = Outbound::Stage::writing;
  op.start = channel.written;
  op.end = op.start + outgoing.head_size + frame.length;
}

void Sender::start_owed(Channel& channel, Inbound& inbound) {
  inbound.queue_hook.unlink();
  Frame frame{.kind = Kind::answer, .tag = inbound.ticket.id, .data = uint64_t(inbound.error)};
  if (inbound.stage == Inbound::Stage::owes_answer) {
    begin_frame(channel, frame);
    return engine_.receiver.drop(inbound);
  }
  frame = {Kind::clear, Frame::kTicketed, 0, 0, 0, inbound.ticket.id, inbound.expected};
  begin_frame(channel, frame, {.id = Pool<Inbound>::number_of(inbound)});
  inbound.stage = Inbound::Stage::cleared;
}

void Sender::start_data(Channel& channel, Outbound& op) {
  const IoList piece =
      op.source.slice(op.streamed, std::min(op.cleared - op.streamed, kLongestPayload));
  begin_frame(channel, {.kind = Kind::data,
                        .length = static_cast<uint32_t>(piece.size()),
                        .tag = op.sink,
                        .data = uint64_t(op.error)});
  channel.outgoing.body = piece;
  channel.outgoing.op = &op;
  channel.outgoing.lend = true;
  op.streamed = op.error != 0 ? op.cleared : op.streamed + piece.size();
  op.queue_hook.unlink();
  op.stage = Outbound::Stage::writing;
  op.end = channel.last_reply_end;
}

void Sender::frame_written(Channel& channel) {
  if (channel.outgoing.copy.size() > 0) channel.outgoing.copy = {};
  Outbound* op = std::exchange(channel.outgoing.op, nullptr);
  if (!op) return;
  if (op->streamed < op->cleared) {
    op->stage = Outbound::Stage::streaming;
    channel.streams.push_front(*op);
  } else {
    all_written(channel, *op);
  }
}

void Sender::all_written(Channel& channel, Outbound& op) {
  op.stage =
      op.frame.flags & Frame::kTicketed ? Outbound::Stage::awaiting : Outbound::Stage::unreleased;
  if (op.stage == Outbound::Stage::awaiting) {
    if (!channel.instant) engine_.deputy.keep_watch();
  } else if (channel.instant || ends_when_written(op)) {
    settle(op, 0);
  } else {
    channel.unreleased.push_back(op);
  }
}

}  // namespace netshm
