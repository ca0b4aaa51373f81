#pragma once

#include "core/base/pool.hpp"
#include "engine/completion_writer.hpp"
#include "engine/credit.hpp"
#include "engine/frame_writer.hpp"

namespace netshm {

/// The memory that the sessions of one context send from.
///
/// Bounds: `queue_size` pending requests to one peer and twice that in all; the same for injects
/// and `usual_size`; `byte_limit` of copied payload, of which one peer may hold three quarters. A
/// peer that holds none of a kind may always have one, so that stalled peers shut nobody out.
///
/// An MPI spins on a refused inject, and its receiver may be waiting for a later message. So a peer
/// for which no request has ended in a keepalive period may have more, up to `stall_limit` in all.
struct SendPools {
  const size_t queue_size;
  const size_t byte_limit;
  const size_t stall_limit;
  const size_t usual_size = limits::usual_size(queue_size);
  BufferPool copies;
  Pool<Outbound> outbounds;
  size_t held_by_paths = 0;  // the copies of early sends that are not in `copies`
  size_t injects = 0;
  log::Limit queue_warning, inject_warning, copy_warning;

  size_t held() const { return copies.in_use() + held_by_paths; }
};

/// What a request waits for, once it is written. For `sent`, see early_sends.hpp.
enum class Until : uint8_t { written, sent, acknowledged, response };

/// A session's requests and responses that have not ended. It sees each through to its completion,
/// by the path's acknowledgements and the peer's replies. The Sender decides when they are written.
class Outstanding {
 public:
  Outstanding(SendPools& pools, const CompletionWriter& completions, FrameWriter& frames, Peer& to)
      : writer(frames), peer(to), pools_(pools), completions_(completions) {}

  bool is_full() const {
    return pending_ >= pools_.queue_size ||
           (pools_.outbounds.in_use() >= 2 * pools_.queue_size && pending_ > 0);
  }
  /// Whether a request may be queued that needs so many bytes copied. If not, the log says why.
  bool has_room_for(bool is_inject, size_t copied);
  void on_keepalive() { quiet_keepalives_ += quiet_keepalives_ < kKeepalivesOfStall; }
  /// Whether the path may keep a copy of an early send of this size.
  bool path_may_hold(size_t size) const {
    return may_hold(size) && pools_.held_by_paths + size <= kMostBytesHeldByPaths;
  }
  /// Whether a request like this one may soon get -FI_EAGAIN. The application may then sleep until
  /// its next completion, so this one must not come early.
  bool is_near_refusal(const Outbound& op) const {
    return 2 * pools_.outbounds.in_use() > pools_.usual_size ||
           (op.completion.flags & FI_INJECT && !has_room_for_copies());
  }
  /// Whether half of a bound is used, so that acknowledgements must not be delayed.
  bool needs_room() const {
    return 2 * pools_.outbounds.in_use() >= pools_.usual_size ||
           2 * pools_.held() >= pools_.byte_limit;
  }
  void hold_in_path(Outbound& op, size_t size) {
    op.held_by_path = static_cast<uint32_t>(size);
    pools_.held_by_paths += size;
  }
  /// Has a request go on from a copy, if there is room for that, and it is not too late. Returns
  /// whether it did.
  bool copy_source(Outbound& op) noexcept;

  /// A request that waits in the Sender's queue. If the route has moved, it leaves its old session.
  void add_request(Outbound& op);
  /// A response whose frame has this `tag`. It owns `room`.
  Outbound& add_response(uint64_t tag, Buffer&& room);
  /// A request that the fast path has written as one frame, whose first word is `first`. An
  /// Outbound must have been reserved.
  template <Until kUntil>
  Outbound& add_written(uint64_t first, uint64_t tag, MutableBytes result,
                        const CompletionContext& completion);
  /// A request has left the Sender's queue.
  void on_started(const Outbound& op);
  /// All that can be written of it, until the peer replies, is in the channel.
  void on_written(Outbound& op);

  // What the path and the peer report. The last two throw Violation.

  void on_acknowledged(uint64_t position);
  /// Completes the oldest `count` of the requests whose responses come in order. `error` and
  /// `fetched` are those of the last.
  void on_response_in_order(uint64_t count, int error, Bytes fetched);
  /// The operation that a response or a CTS names.
  Outbound& awaiting(uint64_t id);

  /// Ends an operation with what its peer has said: 0 or an error.
  void complete(Outbound& op, int error);
  void fail(Outbound& op, const Failure& failure);
  /// Reports a send's success, though it stays here until it has arrived.
  void complete_early(Outbound& op);
  /// The operation's source must not be read again. What was not sent yet fails with `error`.
  void cut(Outbound& op, int error) noexcept;
  /// The peer may no longer pull the source in a single copy.
  void withdraw(Outbound& op);
  void fail_all(const Failure& failure);

  /// In the order of their submission.
  auto& all() { return all_; }
  const auto& all() const { return all_; }
  bool has_requests() const { return pending_ > 0; }
  bool has_started_any() const { return started_ > 0; }
  /// Whether a request of this kind could take effect before an earlier, `unordered` one.
  bool would_overtake(Kind kind) const {
    return unordered_writes_ > 0 || (unordered_reads_ > 0 && kind != Kind::read);
  }
  /// Whether all requests have taken effect at the peer.
  bool is_drained() const { return pending_ == 0 && acknowledged_ == writer.position(); }
  /// How much of the stream the peer gets even if we die.
  uint64_t delivered() const {
    return writer.path.completes_on_write ? writer.position() : acknowledged_;
  }
  /// The bytes that we hold for the peer, in the channel or as copies.
  uint64_t backlog() const { return writer.position() - delivered() + copied_; }
  /// Where in the stream the last send ends that was completed before it was acknowledged.
  uint64_t completed_end() const { return completed_end_; }
  /// What the responses hold, in credit for requests.
  int64_t response_debt() const { return response_debt_; }

  FrameWriter& writer;
  Peer& peer;
  bool heard = false;  // set by each reply of the peer, and cleared by the stall timer

 private:
  static constexpr uint8_t kKeepalivesOfStall = 2;  // with a whole period between them

  bool has_room_in_stall() const {
    return quiet_keepalives_ == kKeepalivesOfStall &&
           pools_.held() + pools_.injects * sizeof(Outbound) < pools_.stall_limit;
  }
  bool has_room_for_copies() const {
    return copied_ == 0 ||
           (pools_.held() < pools_.byte_limit && copied_ < pools_.byte_limit / 4 * 3);
  }
  /// Early sends leave half of the byte limit to the requests that cannot do without a copy.
  bool may_hold(size_t size) const { return pools_.held() + size <= pools_.byte_limit / 2; }
  bool repeats_last(Kind kind, const CompletionContext& completion);
  void drop(Outbound& op);

  uint32_t pending_ = 0;  // requests, of which `started_` have left the queue
  uint32_t started_ = 0;
  uint32_t injects_ = 0;
  uint8_t quiet_keepalives_ = 0;  // since a request last ended
  uint32_t unordered_reads_ = 0;
  uint32_t unordered_writes_ = 0;
  SendPools& pools_;
  const CompletionWriter& completions_;
  size_t copied_ = 0;  // bytes that the pending requests hold
  int64_t response_debt_ = 0;
  uint64_t acknowledged_ = 0;
  uint64_t completed_end_ = 0;
  List<Outbound, &Outbound::session_hook> all_;
  List<Outbound, &Outbound::queue_hook> unacknowledged_, in_order_;
};

/// Nothing tells injected accesses apart, so a run of them needs only one Outbound.
[[gnu::always_inline]] inline bool Outstanding::repeats_last(Kind kind,
                                                             const CompletionContext& completion) {
  constexpr uint32_t kMostRepeats = 255;
  if (!(completion.flags & kSilent) || completion.listener || in_order_.empty()) return false;
  Outbound& last = in_order_.back();
  if (last.completion.flags != completion.flags || last.frame.kind != kind ||
      last.completion.listener || last.repeats == kMostRepeats) {
    return false;
  }
  ++last.repeats;
  return true;
}

template <Until kUntil>
[[gnu::always_inline]] inline Outbound& Outstanding::add_written(
    uint64_t first, uint64_t tag, MutableBytes result, const CompletionContext& completion) {
  const auto kind = static_cast<Kind>(first & 0xff);
  const size_t length = first >> 32;
  if (kUntil == Until::response && writer.path.completes_on_write && repeats_last(kind, completion))
    return in_order_.back();
  Outbound& op = pools_.outbounds.take();
  op.owner = this;
  op.completion.context = completion.context;
  op.completion.flags = completion.flags;
  op.completion.listener = completion.listener;
  op.frame.kind = kind;
  op.frame.flags = static_cast<uint8_t>(first >> 8);
  op.frame.length = static_cast<uint32_t>(length);
  op.frame.tag = tag;
  op.request.fetches = !result.empty();
  op.request.size = result.empty() ? length : result.size();
  if (!result.empty()) op.result.append(result.data(), result.size());
  op.end = writer.position();
  op.start = op.end - sizeof(Frame) - length;
  all_.push_back(op);
  ++pending_;
  ++started_;
  if constexpr (kUntil == Until::response) {
    op.stage = Outbound::Stage::awaiting_in_order;
    in_order_.push_back(op);
  } else {
    on_written(op);
  }
  return op;
}

}  // namespace netshm
