#pragma once

#include "prov_efa_like/reliable/round_trip.hpp"
#include "prov_efa_like/reliable/stream_receiver.hpp"

namespace netshm::net {

/// How a packet came to us.
struct Reception {
  Time now;
  Time arrived = now;   // at our host
  bool marked = false;  // by ECN
};

/// The incoming half of a subflow: it knows which packets to acknowledge, and when.
class AckTracker {
 public:
  /// For a packet of any type. Returns whether it is newer than all before it.
  bool on_header(const PacketHeader& head) {
    // Otherwise each of the peer's acks would split a range.
    if (!numbers_.empty() && head.type != PacketType::data) remember(head.number);
    out_of_turn_ |= head.number != newest_ + 1;
    if (head.number <= newest_) return false;
    newest_ = head.number;
    return true;
  }
  /// Gives the payload to the stream. `pool` is for bytes that come out of order.
  void on_data(const PacketHeader& head, Bytes payload, const Reception& reception,
               StreamReceiver& stream, StreamReceiver::Consumer& consumer, BufferPool& pool);
  /// Whether the sender may have a packet to repair. A gap in a `striped` stream does not show it.
  bool suspects_loss(bool striped) const { return !numbers_.empty() && (!striped || out_of_turn_); }
  /// Sets the time of the ack for the packet that on_data() has just taken.
  void schedule_ack(const PacketHeader& head, size_t window, bool urgent, const RoundTrip& path,
                    Time now);
  void ack_at_once() { ack_at_ = kAtOnce; }

  /// Fills in the fields that acknowledge. `head.connection` must be set.
  void acknowledge(PacketHeader& head, const StreamReceiver& stream, Time now) const;
  /// For a packet that has room for them. It settles all that we owe.
  std::span<const AckRange> take_ranges(const StreamReceiver& stream,
                                        std::array<AckRange, kMostAckRanges>& room);
  /// A data packet has carried what acknowledge() gave it.
  void on_piggybacked() {
    if (numbers_.empty()) settle();
  }

  Time ack_due() const { return ack_at_; }

 private:
  void remember(PacketNumber number) noexcept;
  void settle() {
    ack_at_ = kNever;
    unacked_weight_ = 0;
    out_of_turn_ = false;
  }

  PacketNumber newest_ = 0;
  PacketNumber newest_data_ = 0;
  Time newest_data_arrived_;
  /// The latest packets that the stream's position does not speak for, or that came late. Apart and
  /// rising.
  std::vector<Range> numbers_;
  Time ack_at_ = kNever;
  uint32_t unacked_weight_ = 0;
  uint16_t marks_ = 0;
  bool out_of_turn_ = false;  // some packet since the last ack
};

}  // namespace netshm::net
