#include "engine/sender.hpp"

namespace netshm {
namespace {

using Stage = Outbound::Stage;

constexpr uint32_t kMostRepeats = 255;

uint64_t completion_flags_of(const Outbound& op) {
  switch (op.frame.kind) {
    case Kind::write: return FI_RMA | FI_WRITE;
    case Kind::read: return FI_RMA | FI_READ;
    case Kind::atomic: return FI_ATOMIC | (op.request.fetches ? FI_READ : FI_WRITE);
    default: return FI_SEND | completion_flags(op.frame.kind);
  }
}

/// Such a send is complete once the channel has a copy of it.
bool completes_when_written(const Outbound& op) {
  constexpr uint64_t kLevels = FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
  return (op.completion.flags & kLevels) == FI_INJECT_COMPLETE &&
         !(op.frame.flags & Frame::kHasId) && op.frame.length <= limits::kInjectSize;
}

}  // namespace

Sender::Sender(Shared& shared, Channel& channel, Peer& peer)
    : path_(channel.transport.traits),
      follows_sends_(shared.orders_rma),
      channel_(channel),
      stats_(channel.transport.stats),
      completions_(shared.completions),
      shared_(shared),
      peer_(peer),
      owed_(shared.inbounds) {}

// Accepting requests.

[[gnu::always_inline]] inline void Sender::note_access() {
  spent_at_access_ = credit_.spent();
  follows_sends_ = shared_.orders_rma;
}

/// A handshake needs no stall timer: the peer's progress thread answers it.
[[gnu::always_inline]] inline void Sender::await_local_peer() {
  if (!path_.polls_for_free || stall_hook_.is_linked() || !open_) return;
  shared_.awaiting_local.push_back(*this);
  heard_ = true;  // the peer gets a whole period
}

[[gnu::always_inline]] inline void Sender::track(Outbound& op) {
  op.sender = this;
  outbounds_.push_back(op);
  ++pending_;
  await_local_peer();
}

/// Nothing tells injected accesses apart, so a run of them needs only one record.
[[gnu::always_inline]] inline bool Sender::repeats_last(Kind kind,
                                                        const CompletionContext& completion) {
  if (!(completion.flags & kSilent) || completion.listener || in_order_.empty()) return false;
  Outbound& last = in_order_.back();
  if (last.completion.flags != completion.flags || last.frame.kind != kind ||
      last.completion.listener || last.repeats == kMostRepeats) {
    return false;
  }
  ++last.repeats;
  return true;
}

/// For a request that send_now() has written.
template <Sender::Until kUntil>
[[gnu::always_inline]] inline void Sender::record(uint64_t first, uint64_t tag, MutableBytes result,
                                                  const CompletionContext& completion) {
  const auto kind = static_cast<Kind>(first & 0xff);
  const size_t length = first >> 32;
  const uint64_t start = writer_.position();
  writer_.count(sizeof(Frame) + length);
  if (!path_.completes_on_write) {
    channel_.flush(completion.flags & FI_MORE ? Flush::more_follows : Flush::soon);
  } else if (repeats_last(kind, completion)) {
    return;
  }
  Outbound& op = shared_.outbounds.take();
  op.completion.context = completion.context;
  op.completion.flags = completion.flags;
  op.completion.listener = completion.listener;
  op.frame.kind = kind;
  op.frame.flags = static_cast<uint8_t>(first >> 8);
  op.frame.length = static_cast<uint32_t>(length);
  op.frame.tag = tag;
  op.request.fetches = !result.empty();
  op.request.size = std::max(length, result.size());
  if (!result.empty()) op.result.append(result.data(), result.size());
  op.start = start;
  op.end = writer_.position();
  track(op);
  ++started_;
  if constexpr (kUntil == Until::response) {
    op.stage = Outbound::Stage::awaiting_in_order;
    in_order_.push_back(op);
  } else {
    on_written(op);
  }
}

bool Sender::send_message_now(uint64_t first, uint64_t tag, uint64_t data, const void* payload,
                              CompletionContext completion) {
  const size_t length = first >> 32;
  const Credit cost = message_cost(length);
  if (!path_.acknowledges_delivery && completion.flags & FI_DELIVERY_COMPLETE) {
    return send_now<Until::response>(first | Frame::first_word({}, Frame::kConfirm, 0), tag, data,
                                     payload, cost, {}, completion);
  }
  // The network acknowledges only what the peer's engine has taken, which is delivery too.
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
      request.data.size() > 1 || request.result.size() > 1 || !request.compare.empty()) {
    return false;
  }
  const bool reads = request.kind == Kind::read;
  const bool fetches = !request.result.empty();
  const fi_rma_iov& range = request.remote[0];
  const std::span<const iovec> local = reads ? request.result : request.data;
  const size_t size = local.empty() ? 0 : local[0].iov_len;
  if (size == 0 || size > kLongestInlineRma || size != range.len) return false;
  const InlineRma access{request.kind,
                         static_cast<uint8_t>(Frame::kInline | (fetches ? Frame::kFetches : 0)),
                         static_cast<uint16_t>(reads ? size : request.op | request.datatype << 8),
                         static_cast<uint32_t>(reads ? 0 : size),
                         range.key,
                         range.addr};
  return access_now(access, local[0].iov_base, fetches ? request.result[0].iov_base : nullptr,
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
  const size_t limit = shared_.byte_limit;
  if (is_full() || (copied > 0 && (shared_.copies.in_use() >= limit || copied_ >= limit / 4 * 3))) {
    return false;
  }
  Buffer copy = shared_.copies.take(copied);

  Outbound& op = shared_.outbounds.take();
  op.completion = request.completion;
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
      fail(op, {hmem::kCopyFailed, hmem::kCopyFailedCause});
      schedule();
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
  track(op);
  requests_.push_back(op);
  copied_ += BufferPool::footprint(op.copy.size());
  fast_ = false;
}

void Sender::take_requests(Sender& other) {
  NETSHM_ASSERT(other.started_ == 0);
  while (!other.requests_.empty()) {
    Outbound& op = other.requests_.front();
    op.queue_hook.unlink();
    op.session_hook.unlink();
    enqueue(op);
  }
  other.pending_ = other.copied_ = 0;
  schedule();
}

// What we owe the peer.

Outbound& Sender::make_response(uint64_t id, Buffer&& room) {
  Outbound& response = shared_.outbounds.take();
  response.sender = this;
  response.frame = {.kind = Kind::response, .tag = id};
  response.request.id = Pool<Outbound>::number_of(response);
  response.copy = std::move(room);
  outbounds_.push_back(response);
  owed_.open_response(response);
  return response;
}

void Sender::send_response(Outbound& response) {
  owed_.add_response(response);
  schedule();
}

/// The network is left to pump(), so that the replies to one datagram leave together.
bool Sender::write_control_now(uint64_t first, uint64_t tag, uint64_t data, Bytes payload) {
  return path_.completes_on_write && open_ && !writer_.busy() &&
         channel_.write_short(first, tag, data, payload.data(), false);
}

void Sender::respond_in_order(int error, Buffer&& fetched) {
  const uint64_t count = owed_.take_confirmations() + 1;
  const uint64_t first = Frame::first_word(Kind::response, Frame::kInline, fetched.size());
  if (owed_.may_respond_in_order() && write_control_now(first, count, error, fetched.bytes())) {
    stats_.tx_bytes += fetched.size();
    return;
  }
  Outbound& response = make_response(count, std::move(fetched));
  response.frame.flags = Frame::kInline;
  response.error = error;
  response.source = IoList(response.copy.bytes());
  send_response(response);
}

Inbound& Sender::open_sink() {
  shared_.progress.mark_busy();
  return owed_.open_sink();
}

void Sender::reply(Inbound& sink) {
  owed_.add_reply(sink);
  schedule();
}

void Sender::grant(Credit credit, int64_t byte_window, bool recall) {
  const Frame& frame = owed_.add_grant(credit, byte_window, recall);
  // Under a foreign owner the first grant cannot wait for pump(), which only its application calls.
  if (write_control_now(Frame::first_word(frame.kind, frame.flags, 0), frame.tag, frame.data))
    return owed_.forget_grant();
  schedule();
}

// Writing frames.

void Sender::schedule() {
  if (!ready_hook_.is_linked()) shared_.ready.push_back(*this);
  shared_.progress.mark_busy();
}

bool Sender::Shared::pump() {
  decltype(ready) due;
  due.swap(ready);
  bool wrote = false;
  while (!due.empty()) wrote |= due.front().pump();
  return wrote;
}

bool Sender::pump(Flush when) {
  const uint32_t due = owed_.confirmations_due();
  const bool confirmed =
      due > 0 && write_control_now(Frame::first_word(Kind::response, Frame::kInline, 0), due, 0);
  if (confirmed) owed_.take_confirmations();
  const uint64_t before = writer_.position();
  bool full = false;
  while (open_ && (writer_.busy() || begin_next_frame())) {
    full = !writer_.write(channel_);
    if (full) break;
    if (Outbound* op = writer_.take_op()) {
      staging_.on_written(*op);
      on_written(*op);
    }
  }
  ready_hook_.unlink();
  if (full) schedule();
  fast_ = open_ && !full && requests_.empty() && unordered_reads_ + unordered_writes_ == 0;
  channel_.backlog = !requests_.empty() && protocol_for(requests_.front()) == Protocol::wait;
  if (writer_.position() == before) return confirmed;
  channel_.flush(when);
  return true;
}

bool Sender::begin_next_frame() {
  using Control = ReplyQueue::Control;
  if (const Control control = owed_.begin_control_frame(writer_); control != Control::none) {
    last_reply_end_ = writer_.end();
    if (control == Control::answer) note_answer();
    return true;
  }
  const size_t lane =
      lanes_.choose({owed_.has_response(), !requests_.empty() && may_start(requests_.front()),
                     !streams_.empty()});
  switch (lane) {
    case kResponses: begin_operation(owed_.take_response()); break;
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
  if (!is_matched(op.frame.kind) || credit_.allows_eager(size)) return Protocol::eager;
  return credit_.expects_credit_for(size) ? Protocol::wait : Protocol::buffered_rendezvous;
}

bool Sender::may_start(const Outbound& op) const {
  if (protocol_for(op) == Protocol::wait || (op.completion.flags & FI_FENCE && started_ > 0))
    return false;
  return unordered_writes_ == 0 && (unordered_reads_ == 0 || op.frame.kind == Kind::read);
}

void Sender::begin_operation(Outbound& op) {
  Frame& frame = op.frame;
  const Protocol protocol = protocol_for(op);
  const bool eager = protocol == Protocol::eager;
  const bool staged = eager && !op.source.on_host();
  const IoList payload = staged ? staging_.whole(op) : eager ? op.source : IoList();
  if (op.error != 0 && is_request(frame.kind)) return fail(op, {op.error, hmem::kCopyFailedCause});
  const MutableBytes extras = writer_.after_request_header();
  if (protocol == Protocol::buffered_rendezvous && !(op.completion.flags & FI_MATCH_COMPLETE)) {
    frame.flags |= Frame::kMayBuffer;
    credit_.on_shortage();
  }
  if (!eager) frame.flags |= Frame::kRts | Frame::kHasId;
  if (!path_.acknowledges_delivery && op.completion.flags & FI_DELIVERY_COMPLETE &&
      !(frame.flags & Frame::kHasId)) {
    frame.flags |= Frame::kConfirm;
  }
  frame.length = eager ? static_cast<uint32_t>(op.source.size()) : 0;

  if (is_request(frame.kind)) {
    frame.regions = static_cast<uint8_t>(op.regions.count);
    copy_bytes(extras.data(), std::as_bytes(op.regions.all()));
    NETSHM_ASSERT(credit_.covers(cost_of(frame, op.request)));
    charge(cost_of(frame, op.request), op.source.size());
    follows_sends_ |= (op.completion.flags & FI_FENCE) != 0;
    if (!is_matched(frame.kind)) note_access();
    ++started_;
    op.unordered =
        shared_.orders_rma && (frame.kind == Kind::read || (frame.kind == Kind::write && !eager));
    if (op.unordered) ++(frame.kind == Kind::read ? unordered_reads_ : unordered_writes_);
  } else {
    frame.data = op.error;
    stats_.tx_bytes += op.source.size();
  }
  SingleCopier* copier = channel_.transport.single_copier_for(op.source);
  if (protocol == Protocol::rendezvous && copier) {
    const MutableBytes room =
        extras.subspan(frame.regions * sizeof(fi_rma_iov), kLongestDescriptor);
    frame.descriptor = static_cast<uint8_t>(copier->expose(channel_, op, room));
    op.exposed = frame.descriptor > 0;
    op.peer_has_finished = false;
  }

  writer_.begin(frame, op.request, &op, payload,
                {!staged && !completes_when_written(op), !completes_when_written(op)});
  op.queue_hook.unlink();
  op.stage = Stage::writing;
  op.start = writer_.position();
  op.end = writer_.end();
}

void Sender::begin_data(Outbound& op) {
  const size_t most = std::clamp(channel_.data_frame, kKiB, kLongestPayload);
  const bool staged = !op.source.on_host();
  const IoList piece = staged
                           ? staging_.piece(op, most)
                           : op.source.slice(op.streamed, std::min(op.cleared - op.streamed, most));
  Frame frame{Kind::data, 0, 0, 0, static_cast<uint32_t>(piece.size()), op.sink, op.streamed};
  op.streamed += piece.size();
  if (op.error != 0) {
    frame.flags = Frame::kFailed;
    frame.data = op.error;
    op.streamed = op.cleared;
  }
  writer_.begin(frame, {}, &op, piece, {!staged});
  op.queue_hook.unlink();
  op.stage = Stage::writing;
  op.end = writer_.end();
}

void Sender::on_written(Outbound& op) {
  if (op.streamed < op.cleared) {
    op.stage = Stage::streaming;
    streams_.push_front(op);
  } else if (op.frame.flags & Frame::kHasId) {
    op.stage = Stage::awaiting;
  } else if (op.frame.flags & Frame::kConfirm) {
    op.stage = Stage::awaiting_in_order;
    in_order_.push_back(op);
  } else {
    op.stage = Stage::unacknowledged;
    if (!path_.completes_on_write) {
      if (!completes_when_written(op)) return unacknowledged_.push_back(op);
      promised_end_ = op.end;
    }
    complete(op, 0);
  }
}

// What the peer and the path report.

void Sender::on_opened() {
  open_ = heard_ = true;
  if (pending_ > 0) await_local_peer();
  schedule();
}

void Sender::on_acknowledged(uint64_t position) {
  NETSHM_ASSERT(position >= acknowledged_ && position <= writer_.position());
  acknowledged_ = position;
  while (!unacknowledged_.empty() && unacknowledged_.front().end <= position) {
    complete(unacknowledged_.front(), 0);
  }
}

void Sender::on_credit(const Frame& frame) {
  heard_ = true;
  owed_.add_refund(credit_.on_grant(frame));
  if (!fast_ || owed_.has_refund()) schedule();
}

Outbound& Sender::awaiting(uint64_t id) {
  heard_ = true;
  Outbound* op = shared_.outbounds.find(id);
  if (!op || op->sender != this || op->stage != Stage::awaiting ||
      (path_.acknowledges_delivery && op->end > acknowledged_)) {
    throw Violation("a reply to nothing that waits for one");
  }
  op->peer_has_finished = true;
  return *op;
}

void Sender::on_cts(const Frame& frame, const RequestHeader& request) {
  Outbound& op = awaiting(frame.tag);
  if (!(op.frame.flags & Frame::kRts) || op.cleared > 0 || frame.data == 0 ||
      frame.data > op.request.size) {
    throw Violation("a CTS that does not fit its RTS");
  }
  withdraw(op);
  op.sink = request.id;
  op.cleared = frame.data;
  op.stage = Stage::streaming;
  streams_.push_back(op);
  schedule();
}

void Sender::on_response_in_order(uint64_t count, int error, Bytes fetched) {
  heard_ = true;
  for (; count > 0; --count) {
    if (in_order_.empty()) throw Violation("a response to more requests than there were");
    Outbound& op = in_order_.front();
    const int own_error = count == 1 ? error : 0;
    const Bytes own_bytes = count == 1 ? fetched : Bytes();
    if (own_bytes.size() != (op.request.fetches && own_error == 0 ? op.request.size : 0))
      throw Violation("a response of the wrong size");
    op.result.scatter(0, own_bytes);
    complete(op, own_error);
  }
}

bool Sender::wake_peer_if_stalled() {
  if (pending_ == 0) stall_hook_.unlink();
  if (pending_ == 0 || !open_) return false;
  if (std::exchange(heard_, false)) {
    woken_at_ = UINT64_MAX;
    return true;
  }
  // Once is enough for what was written until then: its progress thread takes all of it.
  // The position leaves out short messages, which show in the credit.
  const uint64_t written = writer_.position() + credit_.spent();
  if (std::exchange(woken_at_, written) != written) channel_.wake_peer();
  return false;
}

// Ending operations.

void Sender::complete(Outbound& op, int error) {
  if (error != 0) {
    const char* cause = error == FI_EACCES ? "no region with this key allows this access there"
                                           : cause_of(error, "the operation failed there");
    return fail(op, shared_.peers.failure_of(peer_, error, cause));
  }
  withdraw(op);  // first, as another thread may read the completion at once, and reuse the buffer
  if (is_request(op.frame.kind)) {
    completions_.sent(op.completion, completion_flags_of(op), op.request.size);
  } else if (op.completion.listener && op.error == 0) {
    op.completion.listener->completed(&op, 0, op.request.size, 0);
  }
  drop(op);
}

void Sender::fail(Outbound& op, const Failure& failure) {
  withdraw(op);
  if (is_request(op.frame.kind)) {
    completions_.send_failed(op.completion, completion_flags_of(op), failure);
  }
  drop(op);
}

void Sender::withdraw(Outbound& op) {
  if (std::exchange(op.exposed, false)) channel_.transport.single_copier->withdraw(op);
}

void Sender::drop(Outbound& op) {
  if (op.repeats > 0) {
    --op.repeats;
    return;
  }
  NETSHM_ASSERT(op.sender == this && writer_.op() != &op && !op.exposed);
  if (is_request(op.frame.kind)) {
    NETSHM_ASSERT(pending_ > 0 && started_ <= pending_);
    --pending_;
    started_ -= op.stage != Stage::queued;
    copied_ -= BufferPool::footprint(op.copy.size());
    if (op.unordered) --(op.frame.kind == Kind::read ? unordered_reads_ : unordered_writes_);
    if (!requests_.empty() || op.unordered) schedule();
  } else {
    owed_.free_response(op);
  }
  shared_.outbounds.give_back(op);
}

void Sender::cut(Outbound& op, int error) noexcept {
  if (op.stage == Stage::queued && is_request(op.frame.kind)) {
    return fail(op, Failure(error, "the operation was cancelled"));
  }
  withdraw(op);
  op.error = error;
  op.source.clear();
  op.result.clear();
  op.region_hook.unlink();
  if (op.stage == Stage::queued) return;
  try {
    channel_.end_zero_copy();
    if (writer_.op() == &op) writer_.copy_body(shared_.copies);
  } catch (const std::bad_alloc&) {
    open_ = fast_ = false;
    channel_.abort(FI_ENOMEM, "out of memory");
  }
  staging_.forget(op);
}

bool Sender::replay() {
  if (last_reply_end_ > acknowledged_ || owed_.has_confirmations()) return false;
  uint64_t next = acknowledged_;
  Credit spent;
  for (const Outbound& op : outbounds_) {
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
  owed_.forget_grant();
  owed_.forget_refund();
  return true;
}

void Sender::close(const Failure& failure) {
  check_for_loss(failure);
  open_ = fast_ = false;
  writer_.abandon();
  staging_.clear();
  while (!outbounds_.empty()) fail(outbounds_.front(), failure);
  NETSHM_ASSERT(pending_ == 0 && started_ == 0 && copied_ == 0 && debt() == 0);
  NETSHM_ASSERT(unordered_reads_ == 0 && unordered_writes_ == 0);
}

}  // namespace netshm
