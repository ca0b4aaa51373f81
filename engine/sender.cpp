#include "engine/sender.hpp"

namespace netshm {

using Stage = Outbound::Stage;

// A receiver that has dropped one head start is probably late for the next messages too.
constexpr int kPauseAfterDroppedHeadStart = 16;
// Operands and comparands are put together on the stack.
constexpr size_t kLongestInlineComparison = 256;

Sender::Sender(Shared& shared, Outstanding& outstanding, Responder& responder, Promises& promises)
    : completes_on_write_(outstanding.writer.path.completes_on_write),
      follows_sends_(shared.orders_rma),
      channel_(outstanding.writer.channel),
      stats_(channel_.transport.stats),
      completions_(shared.completions),
      shared_(shared),
      writer_(outstanding.writer),
      outstanding_(outstanding),
      responder_(responder),
      promises_(promises),
      early_(shared.early, outstanding) {}

// Accepting requests.

[[gnu::always_inline]] inline void Sender::note_access() {
  spent_at_access_ = credit_.spent();
  follows_sends_ = shared_.orders_rma;
}

bool Sender::send_message_now(uint64_t first, uint64_t tag, uint64_t data, const void* payload,
                              CompletionContext completion) {
  const size_t length = first >> 32;
  const Credit cost = message_cost(length);
  if (completion.flags & FI_DELIVERY_COMPLETE && !writer_.path.acknowledges_delivery) {
    return send_now<Until::response>(first | Frame::first_word({}, Frame::kConfirm, 0), tag, data,
                                     payload, cost, {}, completion);
  }
  if (completes_early(Kind::message, completion) && length <= channel_.eager_limit) {
    return early_.holds(length) && outstanding_.path_may_hold(length) &&
           send_now<Until::sent>(first, tag, data, payload, cost, {}, completion);
  }
  return (length <= kLongestCopiedPayload || completion.flags & FI_INJECT) &&
         send_now<Until::acknowledged>(first, tag, data, payload, cost, {}, completion);
}

bool Sender::access_now(const InlineRma& access, const void* payload, void* result,
                        const CompletionContext& completion) {
  const uint64_t first =
      Frame::first_word(access.kind, access.flags, access.length) | uint64_t{access.detail} << 16;
  const MutableBytes fetched(static_cast<std::byte*>(result), access.fetched_size());
  const bool sent = send_now<Until::response>(first, access.key, access.address, payload,
                                              rma_cost(fetched.size()), fetched, completion);
  if (sent) note_access();
  return sent;
}

/// Returns false if it has done nothing.
bool Sender::submit_inline(const Request& request) {
  if (request.completion.flags & (FI_FENCE | FI_REMOTE_CQ_DATA) || request.remote.size() != 1 ||
      request.data.size() > 1 || request.result.size() > 1 || request.compare.size() > 1) {
    return false;
  }
  const bool reads = request.kind == Kind::read;
  const bool fetches = !request.result.empty();
  const fi_rma_iov& range = request.remote[0];
  const std::span<const iovec> local = reads ? request.result : request.data;
  const size_t size = local.empty() ? 0 : local[0].iov_len;
  if (size == 0 || size > kLongestInlineRma || size != range.len) return false;
  Bytes payload = bytes_at(local[0].iov_base, reads ? 0 : size);
  std::array<std::byte, kLongestInlineComparison * 2> both;
  if (!request.compare.empty()) {
    if (size > kLongestInlineComparison || request.compare[0].iov_len != size) return false;
    payload = gather(std::array{local[0], request.compare[0]}, both.data());
  }
  const InlineRma access{request.kind,
                         static_cast<uint8_t>(Frame::kInline | (fetches ? Frame::kFetches : 0)),
                         static_cast<uint16_t>(reads ? size : request.op | request.datatype << 8),
                         static_cast<uint32_t>(payload.size()),
                         range.key,
                         range.addr};
  return access_now(access, payload.data(), fetches ? request.result[0].iov_base : nullptr,
                    request.completion);
}

bool Sender::submit(const Request& request) {
  if (!is_matched(request.kind) && request.on_host() && submit_inline(request)) return true;
  const uint64_t flags = request.completion.flags;
  const IoList source(request.data, request.data_places);
  const IoList compare(request.compare, request.compare_places);
  // An atomic's operands and comparands travel as one payload.
  const bool copies = flags & FI_INJECT || compare.size() > 0;
  const size_t copied = copies ? source.size() + compare.size() : 0;
  if (!outstanding_.has_room_for(flags & FI_INJECT, copied)) return false;
  Buffer copy = shared_.pools.copies.take(copied);

  Outbound& op = shared_.pools.outbounds.take();
  op.completion = request.completion;
  op.is_queued_inject = flags & FI_INJECT;
  shared_.cancellable.add(op);
  op.frame = {.kind = request.kind, .tag = request.tag, .data = request.cq_data};
  op.source = source;
  op.result = IoList(request.result, request.result_places);
  op.regions.assign(std::as_bytes(request.remote));
  op.request = {Pool<Outbound>::number_of(op), request.op, request.datatype,
                !request.result.empty(), std::max(source.size(), op.result.size())};
  if (flags & FI_REMOTE_CQ_DATA) op.frame.flags |= Frame::kCqData;
  if (!is_matched(request.kind) || flags & FI_MATCH_COMPLETE) op.frame.flags |= Frame::kHasId;
  if (copies) {
    if (!succeeds([&] { hmem::gather(compare, hmem::gather(source, copy.data())); })) {
      enqueue(op);
      outstanding_.fail(op, {hmem::kCopyFailed, hmem::kCopyFailedCause});
      writer_.schedule();
      return true;
    }
    op.source = IoList(copy.bytes());
    op.copy = std::move(copy);
  }
  enqueue(op);
  pump(flags & FI_MORE ? Flush::more_follows : Flush::soon);
  return true;
}

void Sender::enqueue(Outbound& op) {
  outstanding_.add_request(op);
  requests_.push_back(op);
  // A fence also defers what follows it, whose buffer an earlier read may have yet to fill.
  has_queued_fence_ |= (op.completion.flags & FI_FENCE) != 0;
  has_queued_short_ |= op.source.size() <= channel_.eager_limit;
  op.early_hook.unlink();  // if the route has moved
  if (!has_queued_fence_ && !op.completed && completes_early(op.frame.kind, op.completion))
    early_.add(op);
  watch_for_stall();
  fast_ = false;
}

void Sender::cancel(Outbound& op) {
  if (op.stage == Stage::queued) return outstanding_.cut(op, FI_ECANCELED);
  op.early_hook.unlink();  // its receiver decides the outcome now
  cancellations_.push_back(op);
  early_.schedule();
  watch_for_stall();
  pump(Flush::now);
}

void Sender::take_requests(Sender& other) {
  NETSHM_ASSERT(!other.outstanding_.has_started_any());
  while (!other.requests_.empty()) {
    Outbound& op = other.requests_.front();
    op.queue_hook.unlink();
    enqueue(op);
  }
  writer_.schedule();
}

// Writing frames.

bool Sender::pump(Flush when) {
  const bool confirmed = responder_.confirm_now();
  const uint64_t before = writer_.position();
  bool full = false;
  while (writer_.is_open() && (writer_.busy() || begin_next_frame())) {
    full = !writer_.write();
    if (full) break;
    Outbound* op = writer_.take_op();
    if (op && op->streamed < op->cleared) {
      op->stage = Stage::streaming;
      streams_.push_front(*op);
    } else if (op) {
      outstanding_.on_written(*op);
    }
  }
  writer_.unschedule();
  if (full) writer_.schedule();
  fast_ = writer_.is_open() && !full && requests_.empty() &&
          !outstanding_.would_overtake(Kind::message);
  channel_.backlog = !requests_.empty() && protocol_for(requests_.front()) == Protocol::wait;
  has_queued_fence_ &= !requests_.empty();
  has_queued_short_ &= !requests_.empty();
  // Credit is the first thing that a peer sends. Until then no send completes early, so that a
  // wrong address fails the send itself.
  if (credit_.was_granted()) early_.schedule();
  const bool wrote = writer_.position() != before;
  if (wrote) channel_.flush(when);
  if (!requests_.empty() && requests_.front().completion.flags & FI_FENCE) hurry_fence();
  return wrote || confirmed;
}

/// A fence waits for the acknowledgement of sends that nobody else waits for.
void Sender::hurry_fence() {
  const uint64_t written = writer_.position();
  if (outstanding_.delivered() < written && std::exchange(hurried_at_, written) != written)
    channel_.ask_for_acknowledgement();
}

bool Sender::begin_next_frame() {
  using Control = Responder::Control;
  if (const Control control = responder_.begin_control_frame(); control != Control::none) {
    last_reply_end_ = writer_.end();
    if (control == Control::answer) promises_.on_answer();
    return true;
  }
  if (!cancellations_.empty()) {
    const Outbound& op = cancellations_.front();
    cancellations_.pop_front();
    writer_.begin({.kind = Kind::cancel, .tag = op.request.id, .data = uint64_t(op.frame.kind)});
    last_reply_end_ = writer_.end();
    return true;
  }
  const size_t lane =
      lanes_.choose({responder_.has_response(), !requests_.empty() && may_start(requests_.front()),
                     !streams_.empty()});
  switch (lane) {
    case kResponses: begin_operation(responder_.take_response()); break;
    case kRequests: begin_operation(requests_.front()); break;
    case kData: begin_data(streams_.front()); break;
    default: return false;
  }
  if (lane != kRequests) last_reply_end_ = writer_.end();
  lanes_.served(lane, writer_.end() - writer_.position());
  return true;
}

Sender::Protocol Sender::protocol_for(const Outbound& op) const {
  const size_t size = op.source.size();
  if (is_request(op.frame.kind) && !credit_.allows_request()) return Protocol::wait;
  if (size > channel_.eager_limit && op.copy.size() == 0 && op.frame.kind != Kind::atomic) {
    return Protocol::rendezvous;
  }
  if (!is_matched(op.frame.kind) || credit_.covers(message_cost(size))) return Protocol::eager;
  return credit_.expects_credit_for(size) ? Protocol::wait : Protocol::buffered_rendezvous;
}

/// For a payload above the eager limit. It leaves the credit that shorter messages need, and never
/// waits for more, since a rendezvous needs none.
bool Sender::is_better_eager(const Outbound& op) const {
  const size_t size = op.source.size();
  const Credit kept{.bytes = static_cast<int64_t>(channel_.credit_window)};
  return size <= kLongestFrame && op.source.on_host() &&
         (!is_matched(op.frame.kind) || credit_.covers(message_cost(size) + kept)) &&
         channel_.prefers_eager(size);
}

bool Sender::may_start(const Outbound& op) const {
  const bool fenced = op.completion.flags & FI_FENCE && outstanding_.has_started_any();
  return !fenced && !outstanding_.would_overtake(op.frame.kind) &&
         protocol_for(op) != Protocol::wait;
}

/// The part of begin_operation() that a response does not need.
void Sender::start_request(Outbound& op, Protocol protocol) {
  Frame& frame = op.frame;
  const uint64_t flags = op.completion.flags;
  if (is_matched(frame.kind) && protocol != Protocol::eager && !(flags & FI_MATCH_COMPLETE)) {
    const bool lacks_credit = protocol == Protocol::buffered_rendezvous;
    if (lacks_credit || frame.length == op.request.size) frame.flags |= Frame::kMayBuffer;
    if (lacks_credit) credit_.on_shortage();
  }
  const bool asks_for_confirmation =
      flags & FI_DELIVERY_COMPLETE && !writer_.path.acknowledges_delivery;
  if (asks_for_confirmation && !(frame.flags & Frame::kHasId)) frame.flags |= Frame::kConfirm;
  frame.regions = static_cast<uint8_t>(op.regions.count);
  copy_bytes(writer_.after_request_header().data(), std::as_bytes(op.regions.all()));

  NETSHM_ASSERT(credit_.covers(cost_of(frame, op.request)));
  charge(cost_of(frame, op.request), op.source.size());
  follows_sends_ |= (flags & FI_FENCE) != 0;
  if (!is_matched(frame.kind)) note_access();
  const bool writes_late = frame.kind == Kind::write && protocol != Protocol::eager;
  op.unordered = shared_.orders_rma && (frame.kind == Kind::read || writes_late);
  outstanding_.on_started(op);
}

/// Chooses who keeps the copy of an early send. The path's costs nothing extra, as it has to make
/// packets of the payload anyway.
void Sender::hold_early_send(Outbound& op) {
  if (outstanding_.path_may_hold(op.source.size())) {
    outstanding_.hold_in_path(op, op.source.size());
  } else {
    outstanding_.copy_source(op);
  }
}

/// All of it if that is allowed, which spares the CTS. Otherwise enough to cover the wait for that.
IoList Sender::head_start_of(const Outbound& op, Protocol protocol) {
  if (!channel_.takes_head_starts || protocol != Protocol::rendezvous || !op.source.on_host())
    return {};
  // Requests start in order, so a short one would wait for the head starts of all before it.
  if (has_queued_short_) return {};
  // The target of a write, or of a read's response, always has a place for it.
  if (is_matched(op.frame.kind) && without_head_start_ > 0) {
    --without_head_start_;
    return {};
  }
  const Bytes run = op.source.run_at(0);
  return IoList(run.size() <= kLongestFrame ? run : run.first(kLongestPayload));
}

/// Begins the first frame of a request or a response: the whole of it, or its RTS.
void Sender::begin_operation(Outbound& op) {
  Frame& frame = op.frame;
  Protocol protocol = protocol_for(op);
  if (protocol == Protocol::rendezvous && is_better_eager(op)) protocol = Protocol::eager;
  const bool eager = protocol == Protocol::eager;
  const bool early = op.early_hook.is_linked() || op.completed;
  if (early && eager && !completes_on_write_ && op.reads_buffer() && early_.holds(op.source.size()))
    hold_early_send(op);
  const bool staged = eager && !op.source.on_host();
  const IoList payload = staged  ? writer_.staging.whole(op)
                         : eager ? op.source
                                 : head_start_of(op, protocol);
  if (!eager) frame.flags |= Frame::kRts | Frame::kHasId;
  frame.length = static_cast<uint32_t>(payload.size());
  if (!is_request(frame.kind)) {
    frame.data = op.error;
    stats_.tx_bytes += op.source.size();
  } else if (op.error != 0) {
    return outstanding_.fail(op, {op.error, hmem::kCopyFailedCause});
  } else {
    start_request(op, protocol);
  }
  SingleCopier* copier = channel_.transport.single_copier_for(op.source);
  if (protocol == Protocol::rendezvous && copier && frame.length == 0) {
    const MutableBytes room = writer_.after_request_header().subspan(
        frame.regions * sizeof(fi_rma_iov), kLongestDescriptor);
    frame.descriptor = static_cast<uint8_t>(copier->expose(channel_, op, room));
    op.exposed = frame.descriptor > 0;
    op.peer_has_finished = false;
  }
  const bool waits = !op.completes_when_copied();
  const bool has_response = frame.flags & (Frame::kHasId | Frame::kConfirm);
  const bool is_held = early && (op.held_by_path > 0 || !op.reads_buffer());
  // A peer's read is counted here once its response has arrived.
  const bool is_heard = is_request(frame.kind) ? completions_.reports_success_of(op.completion)
                                               : op.completion.listener && completions_.rx.reads;
  const WriteOptions options{
      .zero_copy = waits && !staged && op.held_by_path == 0,
      .awaited = !has_response && ((waits && is_heard && !is_held) || outstanding_.needs_room())};
  op.start = writer_.position();
  writer_.begin(frame, op.request, &op, payload, options);
}

/// Begins the next data frame of a rendezvous that has its CTS.
void Sender::begin_data(Outbound& op) {
  const size_t most = std::clamp(channel_.data_frame, kKiB, kLongestPayload);
  const bool staged = !op.source.on_host();
  const IoList piece = staged
                           ? writer_.staging.piece(op, most)
                           : op.source.slice(op.streamed, std::min(op.cleared - op.streamed, most));
  Frame frame{Kind::data, 0, 0, 0, static_cast<uint32_t>(piece.size()), op.sink, op.streamed};
  op.streamed += piece.size();
  if (op.error != 0) {
    frame.flags = Frame::kFailed;
    frame.data = op.error;
    op.streamed = op.cleared;
  }
  writer_.begin(frame, {}, &op, piece, {.zero_copy = !staged});
}

// What the path and the peer report.

void Sender::on_opened() {
  writer_.open();
  outstanding_.heard = true;
  if (outstanding_.has_requests()) watch_for_stall();
  writer_.schedule();
}

void Sender::on_credit(const Frame& frame) {
  outstanding_.heard = true;
  responder_.refund(credit_.on_grant(frame));
  if (!fast_) writer_.schedule();
}

void Sender::on_cts(const Frame& frame, const RequestHeader& request) {
  Outbound& op = outstanding_.awaiting(frame.tag);
  if (!(op.frame.flags & Frame::kRts) || op.cleared > 0 || frame.data == 0 ||
      frame.data > op.request.size || request.size >= frame.data ||
      (request.size != 0 && request.size != op.frame.length)) {
    throw Violation("a CTS that does not fit its RTS");
  }
  outstanding_.withdraw(op);
  op.sink = request.id;
  op.cleared = frame.data;
  op.streamed = request.size;
  if (op.streamed < op.frame.length)
    without_head_start_ = std::min(without_head_start_ + kPauseAfterDroppedHeadStart, UINT8_MAX);
  op.stage = Stage::streaming;
  op.queue_hook.unlink();  // it is too late for a cancellation that has yet to leave
  streams_.push_back(op);
  writer_.schedule();
}

bool Sender::wake_peer_if_stalled() {
  if (!outstanding_.has_requests()) stall_hook_.unlink();
  if (!outstanding_.has_requests() || !writer_.is_open()) return false;
  if (std::exchange(outstanding_.heard, false)) {
    woken_at_ = UINT64_MAX;
    return true;
  }
  // The peer's progress thread takes all that was written before it woke, so it is woken again only
  // for newer frames. The position leaves out short messages, but those show in the credit.
  const uint64_t written = writer_.position() + credit_.spent();
  if (std::exchange(woken_at_, written) != written) channel_.wake_peer();
  return false;
}

bool Sender::replay() {
  uint64_t next = outstanding_.delivered();
  if (last_reply_end_ > next || responder_.has_confirmations()) return false;
  Credit spent;
  for (const Outbound& op : outstanding_.all()) {
    if (!is_request(op.frame.kind)) return false;
    if (op.stage == Stage::queued) continue;
    if (op.start != next) return false;
    next = op.end;
    spent += cost_of(op.frame, op.request);
  }
  if (next < writer_.position() || std::max(spent.requests, spent.bytes) > kMostOverdraft)
    return false;
  credit_ = {};
  credit_.spend(spent);
  responder_.forget_credit();
  return true;
}

}  // namespace netshm
