#pragma once

#include "peer_api/protocol/budget.hpp"
#include "peer_api/protocol/receive_queue.hpp"
#include "peer_api/protocol/receiver.hpp"

namespace netshm {

/// A message's completion, but for its size, buffer and source.
inline Completion arrival_of(const Frame& frame, void* context) {
  const uint64_t data_flag = frame.flags & Frame::kCqData ? FI_REMOTE_CQ_DATA : 0;
  return {.context = context,
          .flags = FI_RECV | completion_flags(frame.kind) | data_flag,
          .data = frame.data,
          .tag = frame.tag};
}

/// Brings an engine's arriving messages and their receives together, and holds the messages that
/// come first. The Budget bounds those.
class Matchmaker {
 public:
  Matchmaker(Engine& engine, const Reporter& reporter, Budget& budget, ReceiveQueue& queue)
      : engine_(engine), reporter_(reporter), budget_(budget), queue_(&queue) {}

  ReceiveQueue& queue() const { return *queue_; }
  void use(ReceiveQueue& queue) { queue_ = &queue; }
  const Reporter& reporter() const { return reporter_; }

  /// The fast path: a whole message that wants no answer, for a plain receive that waits and has
  /// room. `frame` is unchecked. Returns false, having done nothing, in any other case.
  [[gnu::always_inline]] bool deliver_whole(Channel& channel, const Frame& frame, Bytes rest) {
    if (!is_matched(frame.kind) || frame.length > rest.size() ||
        ((frame.flags & ~Frame::kCqData) | frame.regions | frame.descriptor) != 0) {
      return false;
    }
    const Peer& sender = *channel.peer;
    Receive* receive = queue_->of(frame.kind).find_receive(frame.tag, sender.names.index);
    if (!receive || receive->ending.flags & FI_MULTI_RECV || receive->buffers.parts().size() != 1 ||
        receive->buffers.size() < frame.length) {
      return false;
    }
    Completion entry = arrival_of(frame, receive->ending.context);
    entry.size = frame.length;
    entry.buffer = receive->buffers.start();
    copy_bytes(entry.buffer, rest.first(frame.length));
    reporter_.received(receive->ending, entry, sender);
    queue_->destroy(*receive);
    ++channel.stats.rx_messages;
    channel.stats.rx_bytes += frame.length;
    budget_.charge(channel, credit_cost(frame.length));
    return true;
  }

  void on_message(Channel& channel, const Head& head);
  /// `failure` is the channel's, if that is what ends it.
  void finish_receive(Inbound& sink, const Failure* failure);
  static void finish_unexpected(Inbound& sink, const Failure* failure);

  /// After this the next deliver() or discard() cannot throw.
  void reserve();
  void deliver(Unexpected& message, Receive& receive);
  void discard(Unexpected& message);

  /// Messages whose bytes were still with the sender are lost with its channel.
  void orphan(Channel& channel, int error);
  void clear();

  size_t held_messages() const { return messages_.in_use(); }
  size_t held_bytes() const { return payloads_.lent(); }

 private:
  void hold(Channel& channel, const Head& head, void* owner_entry);
  Inbound* resume(Unexpected& message);
  void complete(Receive& receive, const Frame& frame, size_t size, const IoList& room,
                const Peer& sender, const Failure* failure);
  void drop(Unexpected& message);

  Engine& engine_;
  const Reporter& reporter_;
  Budget& budget_;
  ReceiveQueue* queue_;
  BufferPool payloads_;
  Pool<Unexpected> messages_;
};

}  // namespace netshm
