#include "prov_efa_like/reliable/ack_tracker.hpp"

#include "core/base/assert.hpp"

namespace netshm::net {

// While more data is on its way, an ack waits for a sixteenth of the round trip, within these.
constexpr Duration kShortestAckDelayInBulk = 16 * kAckDelay;
constexpr Duration kLongestAckDelayInBulk = 2ms;
constexpr size_t kMostUnackedBytes = 512 * kKiB;

void AckTracker::on_data(const PacketHeader& head, Bytes payload, const Reception& reception,
                         StreamReceiver& stream, StreamReceiver::Consumer& consumer,
                         BufferPool& pool) {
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

void AckTracker::remember(PacketNumber number) noexcept {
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

void AckTracker::schedule_ack(const PacketHeader& head, size_t window, bool urgent,
                              const RoundTrip& path, Time now) {
  urgent |= head.flags & PacketHeader::kAckNow ||
            unacked_weight_ >= std::min(window / 4, kMostUnackedBytes);
  Duration delay = kAckDelay;
  if (head.flags & PacketHeader::kMoreFollows) {
    delay =
        urgent ? 0s : std::clamp(path.base() / 16, kShortestAckDelayInBulk, kLongestAckDelayInBulk);
  } else if (urgent) {
    delay = 1ns;  // until the next poll: at the end of a message, a reply may come first
  }
  ack_at_ = std::min(ack_at_, now + delay);
}

void AckTracker::acknowledge(PacketHeader& head, const StreamReceiver& stream, Time now) const {
  head.ack = first_offset(head.connection) + stream.received();
  head.marks = marks_;
  if (newest_data_ == 0) return;
  head.flags |= PacketHeader::kEchoes;
  head.echo = static_cast<uint32_t>(newest_data_);
  head.ack_delay = static_cast<uint16_t>(
      std::clamp<int64_t>((now - newest_data_arrived_) / 1us, 0, PacketHeader::kLongAckDelay));
}

std::span<const AckRange> AckTracker::take_ranges(const StreamReceiver& stream,
                                                  std::array<AckRange, kMostAckRanges>& room) {
  NETSHM_ASSERT(numbers_.size() <= room.size());
  const size_t count = numbers_.size();
  std::ranges::transform(numbers_, room.begin(), [](Range range) {
    return AckRange{static_cast<uint32_t>(range.begin), static_cast<uint32_t>(range.end)};
  });
  if (!stream.has_gap() && count > 0) numbers_ = std::vector<Range>();
  settle();
  return {room.data(), count};
}

}  // namespace netshm::net
