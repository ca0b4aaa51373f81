// Requests and answers whose one frame goes into a channel without having been queued.
//
// The books are done afterwards, while the frame is on its way. Nothing here copies a structure
// that was just filled in field by field: such a load waits until all earlier stores have landed,
// and those to a peer's ring take longer than all the rest.
#include "engine/engine.hpp"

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
bool repeats_last(const Channel& channel, Kind kind, const CompletionContext& ending) {
  if (!channel.instant || channel.briefs.empty()) return false;
  const Outbound& last = channel.briefs.back();
  return ending.flags & kSilent && last.ending.flags == ending.flags && last.frame.kind == kind &&
         !last.ending.listener && !ending.listener && last.repeats < kMostRepeats;
}

}  // namespace

bool Sender::send_whole(Channel& channel, uint64_t opening, uint64_t tag, uint64_t data,
                        const void* payload, CompletionContext ending) {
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

[[gnu::always_inline]] inline bool Sender::send_brief(Channel& channel, const BriefAccess& access,
                                                      const void* payload, void* result,
                                                      const CompletionContext& ending) {
  if (!channel.express || channel.credit <= 0) return false;
  ops_.reserve();
  const uint64_t opening =
      Frame::opening(access.kind, access.flags, access.length) | uint64_t{access.detail} << 16;
  if (!channel.write_whole(opening, access.key, access.address, payload)) return false;
  const int64_t cost = credit_cost(access.fetched_size());
  if (repeats_last(channel, access.kind, ending)) {
    ++channel.briefs.back().repeats;
    count_request(channel, access.length, cost);
    return true;
  }
  channel.push(true);

  Outbound& op = ops_.take();
  op.ending.context = ending.context;
  op.ending.flags = ending.flags;
  op.ending.listener = ending.listener;
  op.frame.kind = access.kind;
  op.frame.flags = access.flags;
  op.ticket.fetches = result != nullptr;
  op.ticket.size = access.size();
  if (result) op.result.append(result, access.size());
  op.stage = Outbound::Stage::briefly_awaiting;
  channel.briefs.push_back(op);
  note_whole(channel, op, access.length, cost);
  if (!channel.instant) engine_.deputy.keep_watch();
  return true;
}

/// Returns false if it has done nothing.
bool Sender::access_briefly(Channel& channel, const Request& request) {
  if (request.ending.flags & (FI_FENCE | FI_REMOTE_CQ_DATA) || request.remote.size() != 1 ||
      request.data.size() > 1 || request.result.size() > 1 || !request.compare.empty()) {
    return false;
  }
  const bool reads = request.kind == Kind::read;
  const bool fetches = !request.result.empty();
  const fi_rma_iov& range = request.remote[0];
  const std::span<const iovec> local = reads ? request.result : request.data;
  const size_t size = local.empty() ? 0 : local[0].iov_len;
  if (size == 0 || size > kLongestBrief || size != range.len) return false;

  const BriefAccess access{
      request.kind,
      static_cast<uint8_t>(Frame::kBrief | (fetches ? BriefAccess::kFetches : 0)),
      static_cast<uint16_t>(reads ? size : request.op | request.datatype << 8),
      static_cast<uint32_t>(reads ? 0 : size),
      range.key,
      range.addr};
  return send_brief(channel, access, local[0].iov_base,
                    fetches ? request.result[0].iov_base : nullptr, request.ending);
}

bool Sender::write_briefly(Channel& channel, Bytes bytes, uint64_t address, uint64_t key,
                           const CompletionContext& ending) {
  const BriefAccess access{Kind::write, Frame::kBrief, 0, static_cast<uint32_t>(bytes.size()),
                           key,         address};
  return !is_full(channel) && send_brief(channel, access, bytes.data(), nullptr, ending);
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
