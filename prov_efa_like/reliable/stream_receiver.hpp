#pragma once

#include "core/base/clock.hpp"
#include "prov_efa_like/reliable/packet.hpp"
#include "prov_efa_like/reliable/reassembly.hpp"

namespace netshm::net {

/// The incoming half of a stream: it puts the bytes of all subflows in order.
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
  bool has_gap() const { return !early_.empty(); }

  /// Returns whether all of the payload is now delivered or kept. `pool` is for bytes that come out
  /// of order.
  bool accept(uint64_t offset, Bytes payload, Consumer& consumer, BufferPool& pool, Time now) {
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

  /// The next bytes have reached the consumer in another way.
  void on_landed(size_t size, Consumer& consumer, Time now) {
    received_ += size;
    if (!early_.empty()) deliver_early_bytes(consumer, now);
  }

  /// When the consumer is offered again what it had no memory for.
  Time retry_due() const { return retry_at_; }
  /// Returns whether it took any.
  bool retry(Consumer& consumer, Time now) {
    retry_at_ = kNever;
    retries_ += retries_ < kMostDeliveryRetryDoublings;
    const uint64_t before = received_;
    deliver_early_bytes(consumer, now);
    return received_ > before;
  }

 private:
  static constexpr Duration kFirstDeliveryRetry = 1ms;
  static constexpr uint8_t kMostDeliveryRetryDoublings = 6;

  void deliver_early_bytes(Consumer& consumer, Time now) {
    for (Bytes run = early_.advance_to(received_); !run.empty();
         run = early_.advance_to(received_)) {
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

  uint64_t received_ = 0;
  Reassembly early_;
  Time retry_at_ = kNever;
  uint8_t retries_ = 0;
};

}  // namespace netshm::net
