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
  bool accept(uint64_t offset, Bytes payload, Consumer& consumer, BufferPool& pool, Time now);

  /// When the consumer is offered again what it had no memory for.
  Time retry_due() const { return retry_at_; }
  /// Returns whether it took any.
  bool retry(Consumer& consumer, Time now);

 private:
  void deliver_early_bytes(Consumer& consumer, Time now);

  uint64_t received_ = 0;
  Reassembly early_;
  Time retry_at_ = kNever;
  uint8_t retries_ = 0;
};

}  // namespace netshm::net
