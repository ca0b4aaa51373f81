#include "prov_efa_like/reliable/stream_receiver.hpp"

namespace netshm::net {

constexpr Duration kFirstDeliveryRetry = 1ms;
constexpr uint8_t kMostDeliveryRetryDoublings = 6;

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

bool StreamReceiver::retry(Consumer& consumer, Time now) {
  retry_at_ = kNever;
  retries_ += retries_ < kMostDeliveryRetryDoublings;
  const uint64_t before = received_;
  deliver_early_bytes(consumer, now);
  return received_ > before;
}

}  // namespace netshm::net
