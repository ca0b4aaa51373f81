#include "peer_api/protocol/sender.hpp"

#include <algorithm>

#include "peer_api/protocol/engine.hpp"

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

bool Sender::submit(Channel& channel, const Request& request) {
  if (is_full(channel)) return false;
  if (!is_matched(request.kind) && access_whole(channel, request)) return true;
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

bool Sender::is_full(const Channel& channel) const {
  return channel.pending >= queue_size_ || ops_.in_use() >= 2 * queue_size_;
}

bool Sender::send_whole(Channel& channel, uint64_t opening, uint64_t tag, uint64_t data,
                        const void* payload, void* context, uint64_t flags) {
  const auto frame = std::bit_cast<Frame>(std::array{opening, tag, data});
  if (is_full(channel) || (frame.length > kShortestLoan && !(flags & FI_INJECT))) return false;
  ops_.reserve();
  if (!channel.write_whole(opening, tag, data, payload)) return false;
  channel.push(true);

  // The books are done while the message is on its way.
  Outbound& op = ops_.take();
  op.ending = {context, flags};
  op.frame = frame;
  op.ticket.size = frame.length;
  note_whole(channel, op);
  engine_.leave();
  return true;
}

/// The fast path of a short access to one range. Returns false if it has done nothing.
bool Sender::access_whole(Channel& channel, const Request& request) {
  const iovec payload = request.data.empty() ? iovec{} : request.data[0];
  const iovec result = request.result.empty() ? iovec{} : request.result[0];
  if (!channel.express || channel.credit <= 0 || request.ending.flags & FI_FENCE ||
      request.remote.size() != 1 || request.data.size() > 1 || request.result.size() > 1 ||
      !request.compare.empty() || payload.iov_len > kIndivisiblePayload ||
      (orders_rma_ && request.kind == Kind::read)) {
    return false;
  }
  Outbound& op = ops_.take();
  const uint8_t flags =
      Frame::kTicketed | (request.ending.flags & FI_REMOTE_CQ_DATA ? Frame::kCqData : 0);
  const struct {
    Frame frame;
    Ticket ticket;
    fi_rma_iov range;
  } head{{request.kind, flags, 1, 0, static_cast<uint32_t>(payload.iov_len), 0, request.cq_data},
         {ops_.number_of(op), request.op, request.datatype, !request.result.empty(),
          std::max(payload.iov_len, result.iov_len)},
         request.remote[0]};
  if (channel.write(bytes_of(head), bytes_at(payload.iov_base, payload.iov_len), false) == 0) {
    ops_.give_back(op);
    return false;
  }
  channel.push(true);
  op.ending = request.ending;
  op.frame = head.frame;
  op.ticket = head.ticket;
  if (head.ticket.fetches) op.result.append(result.iov_base, result.iov_len);
  note_whole(channel, op);
  return true;
}

/// Does the books for a request whose one frame has gone in without having been queued.
[[gnu::always_inline]] inline void Sender::note_whole(Channel& channel, Outbound& op) {
  op.channel = &channel;
  op.start = channel.written;
  op.end = channel.written += head_size(op.frame) + op.frame.length;
  channel.outbounds.push_back(op);
  channel.credit -= credit_cost(op.frame, op.ticket);
  ++channel.pending;
  ++channel.started;
  ++channel.stats.tx_messages;
  channel.stats.tx_bytes += op.frame.length;
  all_written(channel, op);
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
  Buffer room = copies_.take(size);
  Outbound& answer = ops_.take();
  answer.channel = &channel;
  answer.frame = {.kind = Kind::answer, .tag = id};
  answer.ticket.id = ops_.number_of(answer);
  answer.copy = std::move(room);
  channel.outbounds.push_back(answer);
  channel.allowance.debt += credit_cost(size);
  return answer;
}

void Sender::send_answer(Outbound& answer) {
  answer.ticket.size = answer.source.size();
  answer.channel->answers.push_back(answer);
  schedule(*answer.channel);
}

void Sender::drop(Outbound& op) {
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
    const bool gone = op.stage == Outbound::Stage::awaiting && !(op.frame.flags & Frame::kOffer);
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
  if (channel.last_reply_end > channel.released) return false;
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
