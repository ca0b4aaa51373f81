// Requests and answers whose one frame goes into a channel without having been queued.
//
// The books are done afterwards, while the frame is on its way. Nothing here copies a structure
// that was just filled in field by field: such a load waits until all earlier stores have landed,
// and those to a peer's ring take longer than all the rest.
#include "peer_api/protocol/engine.hpp"

namespace netshm {

namespace {

constexpr uint32_t kMostRepeats = 255;

void count_request(Channel& channel, size_t length, int64_t cost) {
  channel.written += sizeof(Frame) + length;
  channel.credit -= cost;
  ++channel.stats.tx_messages;
  channel.stats.tx_bytes += length;
}

[[gnu::always_inline]] inline void note_whole(Channel& channel, Outbound& op, size_t length,
                                              int64_t cost) {
  op.channel = &channel;
  op.start = channel.written;
  count_request(channel, length, cost);
  op.end = channel.written;
  channel.outbounds.push_back(op);
  ++channel.pending;
  ++channel.started;
}

/// Nothing tells injected accesses apart, so a run of them needs only one record.
bool repeats_last(const Channel& channel, const Request& request) {
  if (!channel.instant || channel.briefs.empty()) return false;
  const Outbound& last = channel.briefs.back();
  return request.ending.flags & kSilent && last.ending.flags == request.ending.flags &&
         last.frame.kind == request.kind && !last.ending.listener && !request.ending.listener &&
         last.repeats < kMostRepeats;
}

}  // namespace

bool Sender::send_whole(Channel& channel, uint64_t opening, uint64_t tag, uint64_t data,
                        const void* payload, Ending ending) {
  const auto frame = std::bit_cast<Frame>(std::array{opening, tag, data});
  if (is_full(channel) || (frame.length > kShortestLoan && !(ending.flags & FI_INJECT)))
    return false;
  ops_.reserve();
  if (!channel.write_whole(opening, tag, data, payload)) return false;
  channel.push(true);

  Outbound& op = ops_.take();
  op.ending = ending;
  op.frame = frame;
  op.ticket.size = frame.length;
  note_whole(channel, op, frame.length, credit_cost(frame.length));
  all_written(channel, op);
  engine_.leave();
  return true;
}

/// Returns false if it has done nothing.
bool Sender::access_briefly(Channel& channel, const Request& request) {
  if (!channel.express || channel.credit <= 0 ||
      request.ending.flags & (FI_FENCE | FI_REMOTE_CQ_DATA) || request.remote.size() != 1 ||
      request.data.size() > 1 || request.result.size() > 1 || !request.compare.empty()) {
    return false;
  }
  const bool reads = request.kind == Kind::read;
  const bool fetches = !request.result.empty();
  const fi_rma_iov& range = request.remote[0];
  const std::span<const iovec> local = reads ? request.result : request.data;
  const size_t size = local.empty() ? 0 : local[0].iov_len;
  if (size == 0 || size > kLongestBrief || size != range.len) return false;

  const uint8_t flags = Frame::kBrief | (fetches ? BriefAccess::kFetches : 0);
  const uint64_t detail = reads ? size : request.op | request.datatype << 8;
  const size_t length = reads ? 0 : size;
  ops_.reserve();
  if (!channel.write_whole(Frame::opening(request.kind, flags, length) | detail << 16, range.key,
                           range.addr, local[0].iov_base)) {
    return false;
  }
  if (repeats_last(channel, request)) {
    ++channel.briefs.back().repeats;
    count_request(channel, length, credit_cost(0));
    return true;
  }
  channel.push(true);

  Outbound& op = ops_.take();
  op.ending.context = request.ending.context;
  op.ending.flags = request.ending.flags;
  op.ending.listener = request.ending.listener;
  op.frame.kind = request.kind;
  op.frame.flags = flags;
  op.ticket.fetches = fetches;
  op.ticket.size = size;
  if (fetches) op.result.append(request.result[0].iov_base, size);
  op.stage = Outbound::Stage::briefly_awaiting;
  channel.briefs.push_back(op);
  note_whole(channel, op, length, credit_cost(fetches ? size : 0));
  if (!channel.instant) engine_.deputy.keep_watch();
  return true;
}

void Sender::on_brief_answer(Channel& channel, uint64_t count, int error, Bytes fetched) {
  for (; count > 0; --count) {
    if (channel.briefs.empty()) throw Violation("an answer to more accesses than there were");
    Outbound& op = channel.briefs.front();
    const int own_error = count == 1 ? error : 0;
    const Bytes own_bytes = count == 1 ? fetched : Bytes();
    if (own_bytes.size() != (op.ticket.fetches && own_error == 0 ? op.ticket.size : 0))
      throw Violation("an answer of the wrong size");
    op.result.scatter(0, own_bytes);
    settle(op, own_error);
  }
}

Buffer Sender::prepare_brief_answer(size_t size) {
  ops_.reserve();
  return copies_.take(size);
}

/// A NIC is left to pump(), so that the answers to one datagram leave together.
bool Sender::answer_at_once(Channel& channel, uint64_t count, int error, Bytes fetched) {
  return channel.instant && channel.answers.empty() && !channel.outgoing.active() &&
         channel.write_whole(Frame::opening(Kind::answer, Frame::kBrief, fetched.size()), count,
                             error, fetched.data());
}

void Sender::answer_briefly(Channel& channel, int error, Buffer&& fetched) {
  const uint64_t count = std::exchange(channel.unconfirmed, 0) + 1;
  if (answer_at_once(channel, count, error, fetched.bytes())) {
    channel.stats.tx_bytes += fetched.size();
    return;
  }
  Outbound& answer = make_answer(channel, count, std::move(fetched));
  answer.frame.flags = Frame::kBrief;
  answer.error = error;
  answer.source = IoList(answer.copy.bytes());
  send_answer(answer);
}

}  // namespace netshm
