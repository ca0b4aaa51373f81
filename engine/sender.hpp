#pragma once

#include "core/pool.hpp"
#include "engine/channel.hpp"
#include "ofi/completion_queue.hpp"

namespace netshm {

class Engine;

/// The sending half of an engine. It accepts requests and sees them to their end (sender.cpp), and
/// turns all that a channel has to say into frames (sender_frames.cpp). Short requests have ways
/// around its queues (sender_shortcuts.cpp).
///
/// Bounds: `queue_size` pending requests to one peer and twice that in all; `byte_limit` of copied
/// payload, of which one peer may hold three quarters.
class Sender {
 public:
  Sender(Engine& engine, size_t queue_size, size_t byte_limit, bool orders_rma)
      : engine_(engine),
        queue_size_(queue_size),
        byte_limit_(byte_limit),
        orders_rma_(orders_rma) {}

  /// Returns false if a bound is reached.
  bool submit(Channel& channel, const Request& request) {
    if (is_full(channel)) return false;
    return (!is_matched(request.kind) && access_briefly(channel, request)) ||
           queue(channel, request);
  }

  /// The fast path of an express channel that is not instant, with the arguments of
  /// Channel::write_whole. Returns false, having done nothing, if the message needs submit().
  bool send_whole(Channel& channel, uint64_t opening, uint64_t tag, uint64_t data,
                  const void* payload, CompletionContext ending);

  /// The same for a write of 1 to kLongestBrief bytes, on any channel.
  bool write_briefly(Channel& channel, Bytes bytes, uint64_t address, uint64_t key,
                     const CompletionContext& ending);

  /// The answer to the ticket `id`, with `size` bytes of room of its own. The caller sets its
  /// source, and then sends or drops it.
  Outbound& make_answer(Channel& channel, uint32_t id, size_t size);
  void send_answer(Outbound& answer);
  void drop(Outbound& op);

  /// Answers a brief access that has succeeded and fetches nothing, together with those that
  /// follow.
  void confirm(Channel& channel) {
    if (channel.unconfirmed++ == 0) schedule(channel);
  }
  /// Room for what a brief access fetches. After this the next answer_briefly() cannot throw.
  Buffer prepare_brief_answer(size_t size);
  void answer_briefly(Channel& channel, int error, Buffer&& fetched);
  /// Settles the oldest `count` brief accesses. `error` and `fetched` are those of the last.
  void on_brief_answer(Channel& channel, uint64_t count, int error, Bytes fetched);

  /// The operation that a reply names. Throws unless it waits for one on this channel.
  Outbound& awaiting(const Channel& channel, uint64_t id) const;
  void on_clear(Channel& channel, const Frame& frame, const Ticket& ticket);
  void on_credit(Channel& channel, const Frame& frame);
  /// The path has advanced `released`.
  void on_released(Channel& channel);
  /// Ends an operation by its peer's word: 0 or an error.
  void settle(Outbound& op, int error);
  void fail(Outbound& op, const Failure& failure);

  /// Has the channel's frames written by the next pump().
  void schedule(Channel& channel);
  bool has_scheduled() const { return !scheduled_.empty(); }
  /// Returns whether anything was written.
  bool pump();

  /// The operation's source must not be read again. What was not sent yet fails with `error`.
  void cut(Outbound& op, int error) noexcept;
  /// Forgets the application's buffers and completions. Injected data is still delivered.
  void disown() noexcept;
  /// The same for the requests of one listener.
  void withdraw(const Listener& listener, int error) noexcept;
  /// Whether a message that was reported as sent, or soon will be, has not reached its peer.
  bool has_undelivered() const;

  /// Moves the requests of a channel that never opened.
  void reroute(Channel& from, Channel& to);
  /// Whether the stream from `released` on is whole requests, which suit a new incarnation too.
  static bool replayable(const Channel& channel);
  void restart(Channel& channel);
  void close(Channel& channel, const Failure& failure);

  size_t room() const { return queue_size_ - std::min(queue_size_, pending()); }
  size_t pending() const { return ops_.in_use(); }
  template <class Visit>
  void for_each(Visit&& visit) const {
    ops_.for_each(visit);
  }

 private:
  bool is_full(const Channel& channel) const {
    return channel.pending >= queue_size_ || ops_.in_use() >= 2 * queue_size_;
  }
  bool access_briefly(Channel& channel, const Request& request);
  bool send_brief(Channel& channel, const BriefAccess& access, const void* payload, void* result,
                  const CompletionContext& ending);
  bool queue(Channel& channel, const Request& request);
  static bool answer_at_once(Channel& channel, uint64_t count, int error, Bytes fetched);
  Outbound& make_answer(Channel& channel, uint64_t tag, Buffer&& room);
  void enqueue(Channel& channel, Outbound& op);
  bool pump(Channel& channel, bool may_hold);
  bool next_frame(Channel& channel);
  bool may_start(const Channel& channel, const Outbound& op) const;
  void start(Channel& channel, Outbound& op);
  void start_owed(Channel& channel, Inbound& inbound);
  void start_data(Channel& channel, Outbound& op);
  void frame_written(Channel& channel);
  void all_written(Channel& channel, Outbound& op);

  Engine& engine_;
  const size_t queue_size_;
  const size_t byte_limit_;
  const bool orders_rma_;
  BufferPool copies_;
  Pool<Outbound> ops_;
  List<Channel, &Channel::pump_hook> scheduled_;
};

}  // namespace netshm
