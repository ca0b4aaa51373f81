#pragma once

#include "engine/budget.hpp"
#include "engine/receive_queue.hpp"
#include "engine/receiver.hpp"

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

  /// The fast path: `bytes` start with a whole message that wants no answer, for a plain receive
  /// that waits and has room. They are unchecked, but as long as a Frame. Returns the message's
  /// length, or in any other case does nothing and returns 0. If `alone`, it must be all of them.
  [[gnu::always_inline]] size_t deliver_whole(Channel& channel, Bytes bytes, bool alone) {
    const auto opening = load<uint64_t>(bytes.data());
    const auto kind = static_cast<Kind>(opening & 0xff);
    const size_t length = opening >> 32;
    constexpr uint32_t kAllowed = Frame::opening(Kind{0xff}, Frame::kCqData, 0);
    const size_t total = sizeof(Frame) + length;
    if (!is_matched(kind) || static_cast<uint32_t>(opening) & ~kAllowed ||
        (alone ? total != bytes.size() : total > bytes.size())) [[unlikely]] {
      return 0;
    }
    const auto tag = load<uint64_t>(&bytes[offsetof(Frame, tag)]);
    const Peer& sender = *channel.peer;
    Receive* receive = queue_->of(kind).find_receive(tag, sender.names.index);
    if (!receive || length >= receive->plain_below) [[unlikely]]
      return 0;

    Completion entry = arrival_of({.kind = kind,
                                   .flags = static_cast<uint8_t>(opening >> 8),
                                   .tag = tag,
                                   .data = load<uint64_t>(&bytes[offsetof(Frame, data)])},
                                  receive->ending.context);
    entry.size = length;
    entry.buffer = receive->buffers.parts().data()->iov_base;
    copy_bytes(entry.buffer, bytes.subspan(sizeof(Frame), length));
    reporter_.received(receive->ending, entry, sender);
    queue_->destroy(*receive);
    ++channel.stats.rx_messages;
    channel.stats.rx_bytes += length;
    budget_.charge(channel, credit_cost(length));
    return total;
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
