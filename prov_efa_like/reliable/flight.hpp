// Loss detection, after RFC 9002 and RFC 8985.
//
// Each data packet in flight is remembered, in the order of sending. It is overtaken once a later
// one, or a later probe, is known to have arrived. It is lost when it has stayed overtaken for the
// reordering window, or sooner on a path that has never reordered. Silence alone loses nothing, so
// a peer that is merely busy is never sent anything twice.
//
// Lost bytes are cut into packets anew, which lets the packet size shrink at any time. A packet
// that counts as lost is remembered for a while longer, so that its late arrival can be recognised.
#pragma once

#include <span>

#include "core/base/assert.hpp"
#include "core/base/clock.hpp"
#include "core/base/fifo.hpp"
#include "prov_efa_like/reliable/packet.hpp"
#include "prov_efa_like/reliable/reassembly.hpp"

namespace netshm::net {

/// What a packet from the peer says about ours.
struct Acknowledgement {
  uint64_t before = 0;            // all bytes of the stream before this have arrived
  PacketNumber echo = 0;          // the highest data packet that has arrived, if any
  std::span<const Range> ranges;  // of the numbers of packets that have arrived
  bool shows_gaps = false;        // whether a packet that it does not cover has not arrived
  Time probed_at;                 // of the probe that it answers, if any
};

/// How long an overtaken packet is waited for.
struct LossThreshold {
  Duration time;
  bool counts_packets;  // three later ones are enough, too
};

/// The data packets in flight. kStreamWindow and the congestion window bound them.
class Flight {
 public:
  struct Packet {
    PacketNumber number;
    uint64_t offset;
    Time sent;
    uint32_t in_flight;   // with this one, when it left
    uint16_t size;        // 0 once it is acknowledged
    uint16_t sending_us;  // it left up to this long after `sent`

    uint64_t end() const { return offset + size; }
  };

  struct Outcome {
    size_t acked_packets = 0;
    size_t acked_bytes = 0;
    Time newest_acked;  // when it left
    Packet echoed{};    // of size 0, unless this is the first word of it
    size_t lost_packets = 0;
    Time newest_lost;
    size_t largest_lost = 0;
    bool lost_first = false;     // the packet that held up all others
    Duration lateness{};         // of the latest packet that arrived after a later one
    size_t spurious_losses = 0;  // packets that counted as lost, and have arrived
    Time oldest_spurious = kNever;
  };

  size_t in_flight() const { return in_flight_; }
  bool empty() const { return packets_.empty(); }

  /// Nothing is in flight, and nothing waits to be sent again.
  bool idle() const { return packets_.empty() && lost_.empty(); }

  /// After this, `packets` calls of sent() and all losses need no memory.
  void reserve(size_t packets);
  void sent(PacketNumber number, Range bytes, Time now, uint16_t sending_us) {
    NETSHM_ASSERT(bytes.size() > 0 && (packets_.empty() || packets_.back().number < number));
    in_flight_ += weight_of(bytes.size());
    // Field by field: to copy a temporary would stall on its narrow stores, for every packet.
    Packet& packet = packets_.push();
    packet.number = number;
    packet.offset = bytes.begin;
    packet.sent = now;
    packet.in_flight = static_cast<uint32_t>(in_flight_);
    packet.size = static_cast<uint16_t>(bytes.size());
    packet.sending_us = sending_us;
  }
  Outcome on_ack(const Acknowledgement& ack, LossThreshold threshold, Time now);
  /// When on_ack() would find more losses, with nothing new.
  Time loss_deadline() const { return loss_deadline_; }

  /// The next bytes to send again, if there are any from `acked` on. The lowest go first, since a
  /// peer that has no room for early bytes takes no others.
  Range* next_lost(uint64_t acked);
  /// All that `other` has in flight or lost is now ours to send again. If it throws, it has done
  /// nothing.
  void take_over(Flight& other);
  /// These bytes have left in another way, and are lost. It needs a reserve() since the last call.
  void add_lost(Range bytes);
  /// All that is in flight is to be sent again, which says nothing about the path.
  void abandon() noexcept;
  void forget();

 private:
  struct Presumed {
    PacketNumber number;
    Time sent;  // kNever once it has arrived
  };

  void take_ranges(const Acknowledgement& ack, Time now, Outcome& outcome);
  void note_overtaking(const Acknowledgement& ack, Time now, const Outcome& outcome);
  void note_lateness(Time sent, Time now, Outcome& outcome) const;
  void acked(Packet& packet, PacketNumber echo, Outcome& outcome);
  void lost(const Packet& packet, uint64_t first, Outcome& outcome);

  Fifo<Packet> packets_;  // the first is never an acknowledged one
  Fifo<Range> lost_;      // rising
  Fifo<Presumed> presumed_lost_;
  size_t in_flight_ = 0;
  PacketNumber overtaken_before_ = 0;
  Duration overtaker_time_{};  // from its leaving until we heard of it
  Time loss_deadline_ = kNever;
};

}  // namespace netshm::net
