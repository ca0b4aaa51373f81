#pragma once

#include "engine/cancellation.hpp"
#include "engine/early_sends.hpp"
#include "engine/fair_queue.hpp"
#include "engine/promises.hpp"

namespace netshm {

/// Decides what a session writes next. It queues the application's requests, spends the peer's
/// credit on them, and makes each an eager frame or a rendezvous. Outstanding completes them.
///
/// The Responder's control frames go first. The rest of the channel is shared by bytes among
/// responses, requests in their order, and the data of rendezvous.
class Sender {
 public:
  struct Shared;

  Sender(Shared& shared, Outstanding& outstanding, Responder& responder, Promises& promises);

  Channel& channel() const { return channel_; }
  bool completes_on_write() const { return completes_on_write_; }

  /// The fast path: writes a request of one frame, without queueing it. The frame's first word is
  /// `first`. Returns false if it has done nothing.
  template <Until kUntil>
  bool send_now(uint64_t first, uint64_t tag, uint64_t data, const void* payload, Credit cost,
                MutableBytes result, const CompletionContext& completion);
  /// The fast path of a message that does not complete on write.
  bool send_message_now(uint64_t first, uint64_t tag, uint64_t data, const void* payload,
                        CompletionContext completion);
  /// The fast path of an inline access.
  bool access_now(const InlineRma& access, const void* payload, void* result,
                  const CompletionContext& completion);
  /// Any request. Returns false if a bound is reached.
  bool submit(const Request& request);
  /// For a request of ours that Cancellable has given.
  void cancel(Outbound& op);
  bool has_queued() const { return !requests_.empty(); }
  /// Writes all that it can. Returns whether that was anything.
  bool pump(Flush when);

  // What the path and the peer report. The last two throw Violation.
  void on_opened();
  void on_closed() { fast_ = false; }
  void on_credit(const Frame& frame);
  void on_cts(const Frame& frame, const RequestHeader& request);

  /// Takes over the requests of a sender that has written none.
  void take_requests(Sender& other);
  /// The peer has restarted. Returns whether the unacknowledged stream suits the new one too: it
  /// must hold whole requests alone, and no reply to the earlier peer.
  bool replay();
  /// For the stall timer: wakes a peer that has not replied since the last call. Returns whether to
  /// call again.
  bool wake_peer_if_stalled();
  void on_keepalive() {
    outstanding_.on_keepalive();
    early_.on_keepalive();
  }

  /// Whether an access through a window would overtake nothing that it must follow. A send may have
  /// completed on write without having been read, which only a later access's response shows.
  [[gnu::always_inline]] bool may_bypass(uint64_t flags) const {
    return !outstanding_.has_requests() &&
           (!(follows_sends_ || flags & FI_FENCE) || credit_.spent() == spent_at_access_);
  }

 private:
  enum Lane : size_t { kResponses, kRequests, kData, kLanes };
  enum class Protocol { eager, rendezvous, buffered_rendezvous, wait };

  /// Every request comes here as it starts.
  [[gnu::always_inline]] void charge(Credit cost, size_t bytes) {
    credit_.spend(cost);
    stats_.count_sent(bytes);
  }
  /// Whether the send is one for EarlySends. An inject that nothing counts has no completion at
  /// all.
  bool completes_early(Kind kind, const CompletionContext& completion) const {
    return may_complete_early(kind, completion) && completions_.reports_success_of(completion);
  }
  void note_access();
  void watch_for_stall();
  bool submit_inline(const Request& request);
  void enqueue(Outbound& op);
  bool begin_next_frame();
  Protocol protocol_for(const Outbound& op) const;
  bool is_better_eager(const Outbound& op) const;
  bool may_start(const Outbound& op) const;
  void start_request(Outbound& op, Protocol protocol);
  IoList head_start_of(const Outbound& op, Protocol protocol);
  void begin_operation(Outbound& op);
  void hold_early_send(Outbound& op);
  void hurry_fence();
  void begin_data(Outbound& op);

  bool fast_ = false;  // send_now() may write: the channel is open, and no request must go first
  const bool completes_on_write_;
  // The next one-sided access must not overtake earlier sends, because the endpoint has promised
  // that order or a send had FI_FENCE.
  bool follows_sends_;
  bool has_queued_fence_ = false;  // these two since the queue was last empty
  bool has_queued_short_ = false;
  uint8_t without_head_start_ = 0;  // so many of the next long messages
  SendCredit credit_;
  Channel& channel_;
  PathCounters& stats_;
  const CompletionWriter& completions_;
  Shared& shared_;
  FrameWriter& writer_;
  Outstanding& outstanding_;
  Responder& responder_;
  Promises& promises_;
  EarlySends early_;

  int64_t spent_at_access_ = 0;     // the credit spent, up to and with the last one-sided request
  uint64_t last_reply_end_ = 0;     // in the stream, of the last frame that was not a request
  uint64_t woken_at_ = UINT64_MAX;  // how much was written when the peer was last woken
  uint64_t hurried_at_ = 0;  // how much was written when a fence last asked for an acknowledgement
  List<Outbound, &Outbound::queue_hook> requests_, streams_, cancellations_;
  FairQueue<kLanes> lanes_;
  Hook stall_hook_;
};

/// What the senders of one context share.
struct Sender::Shared {
  SendPools pools;
  const CompletionWriter& completions;
  const bool orders_rma;
  EarlySends::Queue early;
  Cancellable cancellable;
  List<Sender, &Sender::stall_hook_> may_stall;  // for the stall timer
};

/// On a path that polls for free, the peer's progress thread does not notice our requests, so the
/// stall timer may have to wake it. It does notice a handshake, so an opening channel needs no
/// timer.
[[gnu::always_inline]] inline void Sender::watch_for_stall() {
  if (!writer_.path.polls_for_free || stall_hook_.is_linked() || !writer_.is_open()) return;
  shared_.may_stall.push_back(*this);
  outstanding_.heard = true;  // so that the peer gets a whole period
}

// The bookkeeping follows the write, so it overlaps with the frame's way to the peer. Nothing here
// copies a structure that was just filled in field by field: such a load waits until all earlier
// stores have landed, and the stores to a peer's ring take longer than all the rest.
template <Until kUntil>
[[gnu::always_inline]] inline bool Sender::send_now(uint64_t first, uint64_t tag, uint64_t data,
                                                    const void* payload, Credit cost,
                                                    MutableBytes result,
                                                    const CompletionContext& completion) {
  if constexpr (kUntil != Until::written) {
    if (outstanding_.is_full()) return false;
    shared_.pools.outbounds.reserve();
  }
  const bool awaited =
      (kUntil == Until::acknowledged && completions_.reports_success_of(completion) &&
       !has_inject_level(completion.flags)) ||
      (kUntil != Until::written && kUntil != Until::response && outstanding_.needs_room());
  if (unlikely(!fast_) || unlikely(!credit_.covers(cost)) ||
      unlikely(!channel_.write_short(first, tag, data, payload, awaited)))
    return false;
  const size_t length = first >> 32;
  charge(cost, length);
  if constexpr (kUntil == Until::written) {
    completions_.sent(completion, FI_SEND | message_flag(Kind(first & 0xff)), length);
  } else {
    writer_.count(sizeof(Frame) + length);
    if (kUntil != Until::response || !completes_on_write_)
      channel_.flush(completion.flags & FI_MORE ? Flush::more_follows : Flush::soon);
    Outbound& op = outstanding_.add_written<kUntil>(first, tag, result, completion);
    if constexpr (kUntil == Until::sent) {
      outstanding_.hold_in_path(op, length);
      early_.add(op);
      early_.schedule();
    }
    watch_for_stall();
  }
  return true;
}

}  // namespace netshm
