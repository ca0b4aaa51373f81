#pragma once

#include "prov_efa_like/reliable/packet.hpp"
#include "prov_efa_like/reliable/reassembly.hpp"
#include "prov_efa_like/reliable/round_trip.hpp"

namespace netshm::net {

/// How a packet came to us.
struct Reception {
  Time now;
  Time arrived = now;   // at our host
  bool marked = false;  // by ECN
};

/// The incoming half of a stream: it puts bytes in order, and knows what to acknowledge and when.
class StreamReceiver {
 public:
  /// Takes the next bytes in order, and returns how many. The rest is offered again.
  class Consumer {
   public:
    virtual size_t consume(Bytes bytes) = 0;

   protected:
    ~Consumer() = default;
  };

  uint64_t received() const { return received_; }

  /// For a packet of any type. Returns whether it is newer than all before it.
  bool on_header(const PacketHeader& head) {
    // Otherwise each of the peer's acks would split a range.
    if (!numbers_.empty() && head.type != PacketType::data) remember(head.number);
    if (head.number <= newest_) return false;
    newest_ = head.number;
    return true;
  }
  /// `pool` is for bytes that come out of order.
  void on_data(const PacketHeader& head, Bytes payload, const Reception& reception,
               Consumer& consumer, BufferPool& pool);
  /// Sets the time of the ack for the packet that on_data() has just taken.
  void schedule_ack(const PacketHeader& head, size_t window, bool urgent, const RoundTrip& path,
                    Time now);

  /// Fills in the fields that acknowledge. `head.connection` must be set.
  void acknowledge(PacketHeader& head, Time now) const;
  /// For a packet that has room for them. It settles all that we owe.
  std::span<const AckRange> take_ranges(std::array<AckRange, kMostAckRanges>& room);
  /// A data packet has carried what acknowledge() gave it.
  void on_piggybacked() {
    if (numbers_.empty()) settle();
  }

  Time ack_due() const { return ack_at_; }
  /// When the consumer is offered again what it had no memory for.
  Time retry_due() const { return retry_at_; }
  void retry(Consumer& consumer, Time now);

 private:
  bool accept(uint64_t offset, Bytes payload, Consumer& consumer, BufferPool& pool, Time now);
  void deliver_early_bytes(Consumer& consumer, Time now);
  void remember(PacketNumber number) noexcept;
  void settle() {
    ack_at_ = kNever;
    unacked_weight_ = 0;
  }

  uint64_t received_ = 0;
  Reassembly early_;
  PacketNumber newest_ = 0;
  PacketNumber newest_data_ = 0;
  Time newest_data_arrived_;
  /// The latest packets that `received_` does not speak for, or that came late. Apart and rising.
  std::vector<Range> numbers_;
  Time ack_at_ = kNever;
  Time retry_at_ = kNever;
  uint32_t unacked_weight_ = 0;
  uint16_t marks_ = 0;
  uint8_t retries_ = 0;
};

}  // namespace netshm::net
