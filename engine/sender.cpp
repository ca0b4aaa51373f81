#include "engine/sender.hpp"

#include <algorithm>

#include "engine/engine.hpp"

namespace netshm {
namespace {

uint64_t completion_flags_of(const Outbound& op) {
  switch (op.frame.kind) {
    case Kind::write: return FI_RMA | FI_WRITE;
    case Kind::read: return FI_RMA | FI_READ;
    case Kind::atomic: return FI_ATOMIC | (op.ticket.fetches ? FI_READ : FI_WRITE);
    default: return FI_SEND | completion_flags(op.frame.kind);
  }
}

bool is_injected(const Outbound& op) { return op.ending.flags & FI_INJECT; }

}  // namespace

[[gnu::noinline]] bool Sender::queue(Channel& channel, const Request& request) {
  const uint64_t flags = request.ending.flags;
  const IoList source(request.data);
  const IoList compare(request.compare);
  // An atomic's operands and comparands travel as one payload.
  const bool copies = flags & FI_INJECT || compare.size() > 0;
  const size_t copied = copies ? source.size() + compare.size() : 0;
  if (copied > 0 && (copies_.lent() >= byte_limit_ || channel.buffered >= byte_limit_ / 4 * 3)) {
    return false;
  }

  Buffer copy = copies_.take(copied);
  Outbound& op = ops_.take();
  op.ending = request.ending;
  op.frame = {.kind = request.kind, .tag = request.tag, .data = request.cq_data};
  op.source = source;
  op.result = IoList(request.result);
  op.regions.assign(std::as_bytes(request.remote));
  op.ticket = {ops_.number_of(op), request.op, request.datatype, !request.result.empty(),
               std::max(source.size(), op.result.size())};
  if (flags & FI_REMOTE_CQ_DATA) op.frame.flags |= Frame::kCqData;
  if (!is_matched(request.kind) || flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)) {
    op.frame.flags |= Frame::kTicketed;
  }
  if (copies) {
    compare.gather(source.gather(copy.data()));
    op.source = IoList(copy.bytes());
    op.copy = std::move(copy);
  }
  enqueue(channel, op);
  pump(channel, true);
  return true;
}

void Sender::enqueue(Channel& channel, Outbound& op) {
  op.channel = &channel;
  channel.outbounds.push_back(op);
  channel.requests.push_back(op);
  channel.buffered += BufferPool::footprint(op.copy.size());
  channel.express = false;
  ++channel.pending;
}

Outbound& Sender::make_answer(Channel& channel, uint32_t id, size_t size) {
  return make_answer(channel, id, copies_.take(size));
}

Outbound& Sender::make_answer(Channel& channel, uint64_t tag, Buffer&& room) {
  Outbound& answer = ops_.take();
  answer.channel = &channel;
  answer.frame = {.kind = Kind::answer, .tag = tag};
  answer.ticket.id = ops_.number_of(answer);
  answer.copy = std::move(room);
  channel.outbounds.push_back(answer);
  channel.allowance.debt += credit_cost(answer.copy.size());
  return answer;
}

void Sender::send_answer(Outbound& answer) {
  answer.ticket.size = answer.source.size();
  answer.channel->answers.push_back(answer);
  schedule(*answer.channel);
}

void Sender::drop(Outbound& op) {
  if (op.repeats > 0) {
    --op.repeats;
    return;
  }
  Channel& channel = *op.channel;
  if (op.direct != kNotDirect) channel.withdraw(op);
  if (channel.outgoing.op == &op) channel.outgoing.op = nullptr;
  if (is_request(op.frame.kind)) {
    --channel.pending;
    channel.started -= op.stage != Outbound::Stage::queued;
    channel.buffered -= BufferPool::footprint(op.copy.size());
    if (op.loose) --(op.frame.kind == Kind::read ? channel.loose_reads : channel.loose_writes);
    if (!channel.requests.empty() || op.loose) schedule(channel);
  } else {
    channel.allowance.debt -= credit_cost(op.copy.size());
  }
  ops_.give_back(op);
}

void Sender::settle(Outbound& op, int error) {
  if (error != 0) {
    const char* cause = error == FI_EACCES ? "no region with this key allows this access there"
                                           : "the operation failed there";
    return fail(op, engine_.blame(*op.channel, error, cause));
  }
  if (is_request(op.frame.kind)) {
    engine_.reporter.sent(op.ending, completion_flags_of(op), op.ticket.size);
  } else if (op.region_hook.is_linked()) {
    engine_.target.read_served(op);
  }
  drop(op);
}

void Sender::fail(Outbound& op, const Failure& failure) {
  if (is_request(op.frame.kind)) {
    engine_.reporter.send_failed(op.ending, completion_flags_of(op), failure);
  }
  drop(op);
}

Outbound& Sender::awaiting(const Channel& channel, uint64_t id) const {
  Outbound* op = ops_.find(id);
  if (!op || op->channel != &channel || op->stage != Outbound::Stage::awaiting ||
      (!channel.instant && op->end > channel.released)) {
    throw Violation("a reply to nothing that waits for one");
  }
  return *op;
}

void Sender::on_clear(Channel& channel, const Frame& frame, const Ticket& ticket) {
  Outbound& op = awaiting(channel, frame.tag);
  if (!(op.frame.flags & Frame::kOffer) || op.cleared > 0 || frame.data == 0 ||
      frame.data > op.ticket.size) {
    throw Violation("clearance for what was not offered");
  }
  if (op.direct != kNotDirect) channel.withdraw(op);
  op.direct = kNotDirect;
  op.sink = ticket.id;
  op.cleared = frame.data;
  op.stage = Outbound::Stage::streaming;
  channel.streams.push_back(op);
  schedule(channel);
}

void Sender::on_credit(Channel& channel, const Frame& frame) {
  if (frame.tag > INT32_MAX || channel.credit > INT32_MAX) throw Violation("boundless credit");
  channel.credit += static_cast<int64_t>(frame.tag);
  channel.headers_only = frame.data != 0;
  channel.express = false;
  schedule(channel);
}

void Sender::on_released(Channel& channel) {
  while (!channel.unreleased.empty() && channel.unreleased.front().end <= channel.released) {
    settle(channel.unreleased.front(), 0);
  }
}

void Sender::cut(Outbound& op, int error) noexcept {
  Channel& channel = *op.channel;
  Channel::Outgoing& outgoing = channel.outgoing;
  if (op.stage == Outbound::Stage::queued && is_request(op.frame.kind)) {
    return fail(op, Failure(error, "the operation was cancelled"));
  }
  if (op.direct != kNotDirect) channel.withdraw(op);
  op.direct = kNotDirect;
  op.error = error;
  op.source.clear();
  op.result.clear();
  op.region_hook.unlink();
  if (op.stage == Outbound::Stage::queued) return;
  try {
    // The bytes that a frame's header has promised must follow it.
    channel.return_loans();
    if (outgoing.op != &op) return;
    Buffer copy = copies_.take(outgoing.body.size());
    outgoing.body.gather(copy.data());
    outgoing.body = IoList(copy.bytes());
    outgoing.copy = std::move(copy);
    outgoing.lend = false;
  } catch (const std::bad_alloc&) {
    channel.abort(FI_ENOMEM, "out of memory");
  }
}

void Sender::disown() noexcept {
  ops_.for_each([this](Outbound& op) {
    if (!is_request(op.frame.kind)) return;
    // Nobody listens any more, not even should the context be opened again.
    op.ending = {nullptr, op.ending.flags & FI_INJECT, &deaf_listener};
    op.result.clear();
    if (!is_injected(op)) cut(op, FI_ECANCELED);
  });
}

void Sender::withdraw(const Listener& listener, int error) noexcept {
  ops_.for_each([&](Outbound& op) {
    if (!is_request(op.frame.kind) || op.ending.listener != &listener) return;
    op.ending.listener = &deaf_listener;
    if (!is_injected(op)) cut(op, error);
  });
}

bool Sender::has_undelivered() const {
  bool found = !scheduled_.empty();
  ops_.for_each([&](const Outbound& op) {
    const bool gone = op.stage == Outbound::Stage::briefly_awaiting ||
                      (op.stage == Outbound::Stage::awaiting && !(op.frame.flags & Frame::kOffer));
    found |= is_injected(op) && !gone;
  });
  return found;
}

void Sender::reroute(Channel& from, Channel& to) {
  while (!from.requests.empty()) {
    Outbound& op = from.requests.front();
    op.queue_hook.unlink();
    op.channel_hook.unlink();
    enqueue(to, op);
  }
  schedule(to);
}

bool Sender::replayable(const Channel& channel) {
  if (channel.last_reply_end > channel.released || channel.unconfirmed > 0) return false;
  if (!channel.inbounds.empty() || !channel.incoming.idle()) return false;
  uint64_t next = channel.released;
  for (const Outbound& op : channel.outbounds) {
    if (!is_request(op.frame.kind)) return false;
    if (op.stage == Outbound::Stage::queued) continue;
    if (op.start != next) return false;
    next = op.end;
  }
  return next >= channel.written;
}

void Sender::restart(Channel& channel) {
  channel.credit = kInitialCredit;
  channel.headers_only = false;
  for (const Outbound& op : channel.outbounds) {
    if (op.stage != Outbound::Stage::queued) channel.credit -= credit_cost(op.frame, op.ticket);
  }
  schedule(channel);
}

void Sender::close(Channel& channel, const Failure& failure) {
  while (!channel.outbounds.empty()) fail(channel.outbounds.front(), failure);
  channel.outgoing.copy = {};
  channel.pump_hook.unlink();
}

}  // namespace netshm
