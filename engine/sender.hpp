#pragma once

#include "core/base/pool.hpp"
#include "engine/completion_writer.hpp"
#include "engine/credit.hpp"
#include "engine/frame_writer.hpp"
#include "engine/progress_handler.hpp"
#include "engine/reply_queue.hpp"
#include "engine/staging.hpp"

namespace netshm {

/// The sending half of a session. It turns requests and responses into frames, and sees each
/// request through to its completion.
///
/// Control frames go first. The rest of the channel is shared by bytes among responses, requests in
/// their order, and the data of rendezvous.
class Sender {
 public:
  struct Shared;
  /// What a request waits for, once it is written.
  enum class Until : uint8_t { written, acknowledged, response };

  Sender(Shared& shared, Channel& channel, Peer& peer);

  Shared& shared() const { return shared_; }
  Channel& channel() const { return channel_; }
  Peer& peer() const { return peer_; }
  const PathTraits& path() const { return path_; }

  /// The fast path: writes a request of one frame, without queueing it. The frame's first word is
  /// `first`. Returns false if it has done nothing.
  template <Until kUntil>
  bool send_now(uint64_t first, uint64_t tag, uint64_t data, const void* payload, Credit cost,
                MutableBytes result, const CompletionContext& completion);
  /// The same for a message that a local path does not complete at once.
  bool send_message_now(uint64_t first, uint64_t tag, uint64_t data, const void* payload,
                        CompletionContext completion);
  bool access_now(const InlineRma& access, const void* payload, void* result,
                  const CompletionContext& completion);
  /// Any request. Returns false if a bound is reached.
  bool submit(const Request& request);

  /// The response to the request `id`, with `room` of its own. The caller sets its source or its
  /// error, and then sends it.
  Outbound& make_response(uint64_t id, Buffer&& room);
  void send_response(Outbound& response);
  /// Responds to a request in order that has succeeded and fetches nothing, together with those
  /// that follow.
  void confirm() {
    if (owed_.add_confirmation()) schedule();
  }
  /// Responds to any other request in order. An Outbound must have been reserved.
  void respond_in_order(int error, Buffer&& fetched);
  /// Sends the CTS or the response that the sink owes, and after a response frees it.
  void reply(Inbound& sink);
  /// A sink counts as a response owed from its opening until it is freed.
  Inbound& open_sink();
  void free_sink(Inbound& sink) { owed_.free_sink(sink); }
  int64_t debt() const { return owed_.debt(); }
  /// Sends a credit frame.
  void grant(Credit credit, int64_t byte_window, bool recall);

  // What the peer and the path report. Those with frames throw Violation.
  void on_opened();
  void on_acknowledged(uint64_t position);
  void on_credit(const Frame& frame);
  void on_cts(const Frame& frame, const RequestHeader& request);
  /// Completes the oldest `count` requests in order. `error` and `fetched` are those of the last.
  void on_response_in_order(uint64_t count, int error, Bytes fetched);
  /// The operation that a reply names.
  Outbound& awaiting(uint64_t id);
  /// Ends an operation by its peer's word: 0 or an error.
  void complete(Outbound& op, int error);

  /// Has pump() called by the context.
  void schedule();
  /// Writes all that it can. Returns whether that was anything.
  bool pump(Flush when = Flush::now);

  /// The operation's source must not be read again. What was not sent yet fails with `error`.
  void cut(Outbound& op, int error) noexcept;
  /// Takes over the requests of a sender that has written none.
  void take_requests(Sender& other);
  /// The peer has restarted. Returns whether the unacknowledged stream suits the new one too.
  bool replay();
  void close(const Failure& failure);

  // For a Drain, which explains promises.
  void begin_drain();
  bool has_promises() const;
  /// A number that changes whenever a promise gets on.
  uint64_t promised_backlog() const;

  /// For the stall timer: wakes a local peer that has not responded since the last call. Returns
  /// whether to call again.
  bool wake_peer_if_stalled();
  bool is_open() const { return open_; }
  bool has_queued() const { return !requests_.empty(); }
  bool has_operations() const { return !outbounds_.empty(); }
  bool has_started_any() const { return started_ > 0; }
  /// Whether all its requests have taken effect at the peer.
  bool is_drained() const { return pending_ == 0 && acknowledged_ == writer_.position(); }
  /// Whether an access that bypasses the channel would overtake nothing that it must follow. A
  /// local send is complete once written, so only a later access's response shows that it has
  /// arrived.
  bool may_bypass(uint64_t flags) const;

 private:
  enum Lane : size_t { kResponses, kRequests, kData, kLanes };
  enum class Protocol { eager, rendezvous, buffered_rendezvous, wait };

  bool is_full() const;
  /// Every request comes here as it starts.
  [[gnu::always_inline]] void charge(Credit cost, size_t bytes) {
    credit_.spend(cost);
    ++stats_.tx_messages;
    stats_.tx_bytes += bytes;
  }
  template <Until kUntil>
  void record(uint64_t first, uint64_t tag, MutableBytes result,
              const CompletionContext& completion);
  void note_access();
  void await_local_peer();
  void track(Outbound& op);
  bool repeats_last(Kind kind, const CompletionContext& completion);
  bool submit_inline(const Request& request);
  void enqueue(Outbound& op);
  bool write_control_now(uint64_t first, uint64_t tag, uint64_t data, Bytes payload = {});

  bool begin_next_frame();
  Protocol protocol_for(const Outbound& op) const;
  bool may_start(const Outbound& op) const;
  void begin_operation(Outbound& op);
  void begin_data(Outbound& op);
  void on_written(Outbound& op);
  void withdraw(Outbound& op);
  void fail(Outbound& op, const Failure& failure);
  void drop(Outbound& op);

  uint64_t delivered() const;
  uint64_t backlog_of(const Outbound& op) const;
  void note_answer();
  void check_for_loss(const Failure& failure);

  bool fast_ = false;  // nothing stands before the next short request
  const PathTraits path_;
  bool open_ = false;
  bool follows_sends_;  // the next access must, by the endpoint's order or after a fenced send
  SendCredit credit_;
  Channel& channel_;
  netshm_path_stats& stats_;
  const CompletionWriter& completions_;
  Shared& shared_;
  Peer& peer_;

  uint32_t pending_ = 0;  // requests, of which `started_` have left the queue
  uint32_t started_ = 0;
  uint32_t unordered_reads_ = 0;
  uint32_t unordered_writes_ = 0;
  size_t copied_ = 0;  // bytes that the pending requests hold
  uint64_t acknowledged_ = 0;
  uint64_t last_reply_end_ = 0;
  int64_t spent_at_access_ = 0;  // the credit, up to and with the last one-sided request
  List<Outbound, &Outbound::session_hook> outbounds_;
  List<Outbound, &Outbound::queue_hook> requests_, streams_, unacknowledged_, in_order_;
  ReplyQueue owed_;

  uint64_t promised_end_ = 0;      // in the stream, of the promises that have no Outbound
  uint64_t answered_end_ = 0;      // of the last answer, which a drain takes for a promise
  bool promises_answers_ = false;  // those that were queued when the drain began

  bool heard_ = false;              // from the peer, since the stall timer last looked
  uint64_t woken_at_ = UINT64_MAX;  // how much was written when the peer was last woken

  FairQueue<kLanes> lanes_;
  FrameWriter writer_;
  Hook ready_hook_;
  Hook stall_hook_;
  SendStaging staging_;
};

/// What the sessions of one context share.
///
/// Bounds: `queue_size` pending requests to one peer and twice that in all; `byte_limit` of copied
/// payload, of which one peer may hold three quarters.
struct Sender::Shared {
  CompletionWriter& completions;
  const PeerTable& peers;
  ProgressHandler& progress;
  const size_t queue_size;
  const size_t byte_limit;
  const bool orders_rma;

  BufferPool copies;   // of what we send
  BufferPool staging;  // of what we receive
  Pool<Outbound> outbounds;
  Pool<Inbound> inbounds;
  List<Sender, &Sender::ready_hook_> ready;           // have frames to write
  List<Sender, &Sender::stall_hook_> awaiting_local;  // may have requests pending on a local path
  int loss = 0;  // why the first promise was lost, if no error entry has said so

  bool has_transfers() const { return (outbounds.in_use() | inbounds.in_use()) != 0; }
  /// Returns whether anything was written.
  bool pump();
  /// Promises are lost. Unless their peer is gone, it logs that, and keeps the error for fi_close.
  void note_loss(const Failure& failure);
};

[[gnu::always_inline]] inline bool Sender::may_bypass(uint64_t flags) const {
  return pending_ == 0 &&
         (!(follows_sends_ || flags & FI_FENCE) || credit_.spent() == spent_at_access_);
}

inline bool Sender::is_full() const {
  return pending_ >= shared_.queue_size || shared_.outbounds.in_use() >= 2 * shared_.queue_size;
}

// The books are done after the write, while the frame is on its way. Nothing here copies a
// structure that was just filled in field by field: such a load waits until all earlier stores have
// landed, and those to a peer's ring take longer than all the rest.
template <Sender::Until kUntil>
[[gnu::always_inline]] inline bool Sender::send_now(uint64_t first, uint64_t tag, uint64_t data,
                                                    const void* payload, Credit cost,
                                                    MutableBytes result,
                                                    const CompletionContext& completion) {
  if constexpr (kUntil != Until::written) {
    if (is_full()) return false;
    shared_.outbounds.reserve();
  }
  if (!fast_ || !credit_.covers(cost) ||
      !channel_.write_short(first, tag, data, payload, kUntil == Until::acknowledged)) [[unlikely]]
    return false;
  const size_t length = first >> 32;
  charge(cost, length);
  if constexpr (kUntil == Until::written) {
    completions_.sent(completion, FI_SEND | completion_flags(Kind(first & 0xff)), length);
  } else {
    record<kUntil>(first, tag, result, completion);
  }
  return true;
}

}  // namespace netshm
