#pragma once

#include "core/base/assert.hpp"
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
               StreamReceiver& stream, StreamReceiver::Consumer& consumer, BufferPool& pool) {
    unacked_weight_ += weight_of(payload.size());
    marks_ += reception.marked;
    const bool had_gap = stream.has_gap();
    const uint64_t offset = head.offset - first_offset(head.connection);
    // A packet that we could not take is not acknowledged, so it will come again.
    if (!stream.accept(offset, payload, consumer, pool, reception.now)) return;
    const bool late = head.number < newest_data_;
    if (head.number > newest_data_) {
      newest_data_ = head.number;
      newest_data_arrived_ = reception.arrived;
    }
    if (late || had_gap || stream.has_gap()) [[unlikely]]
      remember(head.number);
  }
  /// Whether this data packet is the newest of all, and none has lately come out of order.
  bool is_up_to_date(const PacketHeader& head) const {
    return head.number == newest_ && head.number == newest_data_ && numbers_.empty();
  }
  /// While we were up to date, the stream has taken the next `count` packets, each with this
  /// payload.
  void on_train(size_t count, size_t payload, bool marked) {
    newest_ = newest_data_ += count;
    unacked_weight_ += count * weight_of(payload);
    marks_ += marked ? count : 0;
  }
  /// Whether the sender may have a packet to repair. A gap in a `striped` stream does not show it.
  bool suspects_loss(bool striped) const { return !numbers_.empty() && (!striped || out_of_turn_); }
  /// Sets the time of the ack for the packet that on_data() has just taken.
  void schedule_ack(const PacketHeader& head, size_t window, bool urgent, const RoundTrip& path,
                    Time now) {
    urgent |= head.flags & PacketHeader::kAckNow ||
              unacked_weight_ >= std::min(window / 4, kMostUnackedBytes);
    Duration delay = head.flags & PacketHeader::kAckLater ? kLateAckDelay : kAckDelay;
    if (head.flags & PacketHeader::kMoreFollows) {
      delay = urgent
                  ? 0s
                  : std::clamp(path.base() / 16, kShortestAckDelayInBulk, kLongestAckDelayInBulk);
    } else if (urgent) {
      delay = 1ns;  // until the next poll: at the end of a message, a reply may come first
    }
    ack_at_ = std::min(ack_at_, now + delay);
  }
  /// The same for bytes that have come over TCP, under a packet with these flags. They show no loss
  /// and fill no socket of ours, so their ack only frees the sender's buffers and its window.
  void on_bulk(size_t size, uint8_t flags, Time now) {
    unacked_weight_ += size;
    const bool urgent = flags & PacketHeader::kAckNow || unacked_weight_ >= kMostUnackedOverTcp;
    const bool more_follows = flags & PacketHeader::kMoreFollows;
    ack_at_ = std::min(ack_at_, now + (urgent         ? 1ns
                                       : more_follows ? kShortestAckDelayInBulk
                                                      : kLateAckDelay));
  }
  void ack_at_once() { ack_at_ = kAtOnce; }

  /// Fills in the fields that acknowledge. `head.connection` must be set.
  void acknowledge(PacketHeader& head, const StreamReceiver& stream, Time now) const {
    head.ack = first_offset(head.connection) + stream.received();
    head.marks = marks_;
    if (newest_data_ == 0) return;
    head.flags |= PacketHeader::kEchoes;
    head.echo = static_cast<uint32_t>(newest_data_);
    head.ack_delay = static_cast<uint16_t>(
        std::clamp<int64_t>((now - newest_data_arrived_) / 1us, 0, PacketHeader::kLongAckDelay));
  }
  /// For a packet that has room for them. It settles all that we owe.
  std::span<const AckRange> take_ranges(const StreamReceiver& stream,
                                        std::array<AckRange, kMostAckRanges>& room) {
    NETSHM_ASSERT(numbers_.size() <= room.size());
    const size_t count = numbers_.size();
    std::ranges::transform(numbers_, room.begin(), [](Range range) {
      return AckRange{static_cast<uint32_t>(range.begin), static_cast<uint32_t>(range.end)};
    });
    if (!stream.has_gap()) numbers_.clear();
    // Short gaps are usual beside TCP, so they must not cost an allocation each.
    if (numbers_.empty() && numbers_.capacity() > 8) numbers_ = std::vector<Range>();
    settle();
    return {room.data(), count};
  }
  /// A data packet has carried what acknowledge() gave it.
  void on_piggybacked() {
    if (numbers_.empty()) settle();
  }

  Time ack_due() const { return ack_at_; }

 private:
  // While more data is on its way, an ack waits for a sixteenth of the round trip, within these.
  static constexpr Duration kShortestAckDelayInBulk = 16 * kAckDelay;
  static constexpr Duration kLongestAckDelayInBulk = 2ms;
  static constexpr size_t kMostUnackedBytes = 512 * kKiB;
  static constexpr size_t kMostUnackedOverTcp = kMiB + 64 * kKiB;

  void remember(PacketNumber number) noexcept {
    if (number == UINT64_MAX) return;
    const auto next = std::ranges::lower_bound(numbers_, number, {}, &Range::end);
    if (next != numbers_.end() && next->begin <= number + 1) {
      *next = {std::min(next->begin, number), std::max(next->end, number + 1)};
      const auto after = next + 1;
      if (after == numbers_.end() || after->begin > next->end) return;
      next->end = after->end;
      numbers_.erase(after);
      return;
    }
    try {
      numbers_.insert(next, {number, number + 1});
    } catch (const std::bad_alloc&) {
      return;  // the packet will count as lost, and its bytes come twice
    }
    if (numbers_.size() > kMostAckRanges) numbers_.erase(numbers_.begin());
  }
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
