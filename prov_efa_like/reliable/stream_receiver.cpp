#include "prov_efa_like/reliable/stream_receiver.hpp"

#include "core/assert.hpp"

namespace netshm::net {
namespace {

// While more data is on its way, an ack waits for a sixteenth of the round trip, within these.
constexpr Duration kShortestAckDelayInBulk = 16 * kAckDelay;
constexpr Duration kLongestAckDelayInBulk = 2ms;
constexpr size_t kMostUnackedBytes = 512 * kKiB;

constexpr Duration kFirstDeliveryRetry = 1ms;
constexpr uint8_t kMostDeliveryRetryDoublings = 6;

}  // namespace

void StreamReceiver::on_data(const PacketHeader& head, Bytes payload, const Reception& reception,
                             Consumer& consumer, BufferPool& pool) {
  unacked_weight_ += weight_of(payload.size());
  marks_ += reception.marked;
  const bool had_gap = !early_.empty();
  const uint64_t offset = head.offset - first_offset(head.connection);
  // A packet that we could not take is not acknowledged, so it will come again.
  if (!accept(offset, payload, consumer, pool, reception.now)) return;
  const bool late = head.number < newest_data_;
  if (head.number > newest_data_) {
    newest_data_ = head.number;
    newest_data_arrived_ = reception.arrived;
  }
  if (late || had_gap || !early_.empty()) [[unlikely]]
    remember(head.number);
}

/// Returns whether all of the payload is now delivered or kept.
bool StreamReceiver::accept(uint64_t offset, Bytes payload, Consumer& consumer, BufferPool& pool,
                            Time now) {
  const auto ahead = static_cast<int64_t>(offset - received_);
  if (ahead > 0) [[unlikely]] {
    return uint64_t(ahead) + payload.size() <= kStreamWindow && !payload.empty() &&
           early_.keep(pool, received_, offset, payload);
  }
  const uint64_t known = 0 - uint64_t(ahead);
  if (known >= payload.size()) return true;
  const size_t taken = consumer.consume(payload.subspan(known));
  received_ += taken;
  if (!early_.empty()) deliver_early_bytes(consumer, now);
  return known + taken == payload.size();
}

void StreamReceiver::deliver_early_bytes(Consumer& consumer, Time now) {
  for (Bytes run = early_.advance_to(received_); !run.empty(); run = early_.advance_to(received_)) {
    const size_t taken = consumer.consume(run);
    received_ += taken;
    if (taken == run.size()) continue;
    early_.advance_to(received_);
    // We have acknowledged these bytes, so they will not come again.
    retry_at_ = std::min(retry_at_, now + kFirstDeliveryRetry * (1 << retries_));
    return;
  }
  retries_ = 0;
}

void StreamReceiver::retry(Consumer& consumer, Time now) {
  retry_at_ = kNever;
  retries_ += retries_ < kMostDeliveryRetryDoublings;
  const uint64_t before = received_;
  deliver_early_bytes(consumer, now);
  if (received_ > before) ack_at_ = now;
}

void StreamReceiver::remember(PacketNumber number) noexcept {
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

void StreamReceiver::schedule_ack(const PacketHeader& head, size_t window, bool urgent,
                                  const RoundTrip& path, Time now) {
  urgent |= head.flags & PacketHeader::kAckNow || !numbers_.empty() ||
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

void StreamReceiver::acknowledge(PacketHeader& head, Time now) const {
  head.ack = first_offset(head.connection) + received_;
  head.marks = marks_;
  if (newest_data_ == 0) return;
  head.flags |= PacketHeader::kEchoes;
  head.echo = static_cast<uint32_t>(newest_data_);
  head.ack_delay = static_cast<uint16_t>(
      std::clamp<int64_t>((now - newest_data_arrived_) / 1us, 0, PacketHeader::kLongAckDelay));
}

std::span<const AckRange> StreamReceiver::take_ranges(std::array<AckRange, kMostAckRanges>& room) {
  NETSHM_ASSERT(numbers_.size() <= room.size());
  const size_t count = numbers_.size();
  std::ranges::transform(numbers_, room.begin(), [](Range range) {
    return AckRange{static_cast<uint32_t>(range.begin), static_cast<uint32_t>(range.end)};
  });
  if (early_.empty() && count > 0) numbers_ = std::vector<Range>();
  settle();
  return {room.data(), count};
}

}  // namespace netshm::net
