// Loss detection, after RFC 9002.
//
// Each packet in flight is remembered, in the order of sending. One is lost when three that left
// after it have been acknowledged, when one has and a round trip has passed, or when the reply to a
// later probe does not cover it. A probe carries no data, so its reply is unambiguous, and a peer
// that is merely busy is never sent anything twice. Lost bytes are cut into packets anew, which
// lets the packet size shrink at any time.
#pragma once

#include "core/clock.hpp"
#include "prov_efa_like/reliable/reassembly.hpp"
#include "prov_efa_like/reliable/send_buffer.hpp"

namespace netshm::net {

/// What an acknowledgement says, in positions of the stream.
struct Acknowledgement {
  uint64_t before = 0;
  std::span<const Range> ranges;
  uint64_t horizon = UINT64_MAX;  // it says nothing of later bytes
  Time probed_at;                 // of the probe that it answers, if any

  bool covers(Range bytes) const;
};

/// All that a connection needs only while bytes are unacknowledged. Idle ones give it back.
/// kStreamWindow and the congestion window bound it.
class Flight {
 public:
  struct Outcome {
    size_t acked_packets = 0;
    size_t acked_bytes = 0;
    Time newest_acked;  // when it left; only a first transmission counts
    size_t lost_packets = 0;
    Time newest_lost;
    size_t largest_lost = 0;
    bool lost_first = false;  // the packet that held up all others
  };

  explicit Flight(BufferPool& pool) : buffer(pool) {}

  SendBuffer buffer;
  Time first_written;  // since the stream was last all acknowledged

  /// A packet's weight: even a short one takes a buffer at its receiver.
  static size_t weight(size_t size) { return std::max<size_t>(size, 512); }
  size_t in_flight() const { return in_flight_; }
  bool has_packets() const { return !packets_.empty(); }

  /// After this, `packets` calls of sent() and all losses need no memory.
  void reserve(size_t packets);
  void sent(Range bytes, Time now, bool again) {
    // Field by field: to copy a temporary would stall on its narrow stores, for every packet.
    Packet& packet = packets_.push();
    packet.offset = bytes.begin;
    packet.sent = now;
    packet.size = static_cast<uint32_t>(bytes.size());
    packet.overtaken = 0;
    packet.again = again;
    in_flight_ += weight(bytes.size());
    disordered_ |= again;
  }
  Outcome on_ack(const Acknowledgement& ack, Time now, Duration loss_delay);
  /// When on_ack() would find more losses, with nothing new.
  Time loss_deadline() const { return loss_deadline_; }

  /// The next bytes to send again, if there are any from `acked` on.
  Range* next_lost(uint64_t acked);
  /// Forgets all packets, but not the bytes.
  void forget();

 private:
  struct Packet {
    uint64_t offset;
    Time sent;
    uint32_t size;
    uint16_t overtaken;  // by so many
    bool again;

    Range bytes() const { return {offset, offset + size}; }
  };

  void acked(const Packet& packet, Outcome& outcome);
  void lost(const Packet& packet, uint64_t first, Outcome& outcome);

  Fifo<Packet> packets_;
  Fifo<Range> lost_;
  size_t in_flight_ = 0;
  bool disordered_ = false;  // packets_ is not simply the stream in its order
  Time loss_deadline_ = kNever;
};

}  // namespace netshm::net
