// Flow control's two currencies, and the sender's side of it. credit_pool.hpp is the receiver's.
#pragma once

#include "engine/frame.hpp"

namespace netshm {

struct Credit {
  /// Pays for headers, and for what a response or an atomic's operands take at the peer. A request
  /// may start while any is left.
  int64_t requests = 0;
  /// Pays for the payload of eager messages, in full.
  int64_t bytes = 0;

  Credit operator+(Credit other) const { return {requests + other.requests, bytes + other.bytes}; }
  Credit operator-(Credit other) const { return {requests - other.requests, bytes - other.bytes}; }
  Credit& operator+=(Credit other) { return *this = *this + other; }
  Credit& operator-=(Credit other) { return *this = *this - other; }
  bool operator==(const Credit&) const = default;

  /// As a frame carries it.
  uint64_t packed() const { return uint64_t(requests) | uint64_t(bytes) << 32; }
  static Credit unpack(uint64_t word) { return {uint32_t(word), uint32_t(word >> 32)}; }
};

constexpr int64_t kHeaderCost = 256;
/// A payload this short needs no byte credit: the cost of its header covers it.
constexpr size_t kTinyPayload = 64;
/// A sender keeps this much request credit when the rest is recalled.
constexpr int64_t kLeastRequestWindow = 16 * kHeaderCost;
/// Requests that are replayed to a restarted peer come without its credit, up to so much.
constexpr int64_t kMostOverdraft = 2 * kMiB;

constexpr int64_t footprint_of(size_t size) {
  return unlikely(size > kTinyPayload) ? static_cast<int64_t>(BufferPool::footprint(size)) : 0;
}
constexpr Credit message_cost(size_t length) { return {kHeaderCost, footprint_of(length)}; }
constexpr Credit rma_cost(size_t held) { return {kHeaderCost + footprint_of(held), 0}; }

constexpr Credit cost_of(const Frame& frame, const RequestHeader& request) {
  if (is_matched(frame.kind)) return message_cost(frame.flags & Frame::kRts ? 0 : frame.length);
  if (frame.flags & Frame::kInline) return rma_cost(request.fetches ? request.size : 0);
  return rma_cost(frame.kind == Kind::atomic ? request.size : 0);
}

/// What a peer has granted us. A channel starts with none.
class SendCredit {
 public:
  [[gnu::always_inline]] bool covers(Credit cost) const {
    return likely(left_.requests > 0) && (likely(cost.bytes == 0) || cost.bytes <= left_.bytes);
  }
  [[gnu::always_inline]] void spend(Credit cost) {
    left_.requests -= cost.requests;
    if (cost.bytes > 0) left_.bytes -= cost.bytes;
  }

  /// Request credit spent so far. It grows with every request, so it also tells whether one was
  /// sent.
  int64_t spent() const { return granted_ - left_.requests; }
  bool was_granted() const { return granted_ > 0; }
  bool allows_request() const { return left_.requests > 0; }
  /// Whether it is worth waiting for byte credit. The peer sends a credit frame when half of its
  /// window is spent, and after on_shortage().
  bool expects_credit_for(size_t size) const {
    return 2 * footprint_of(size) <= window_ || shortage_ == Shortage::told;
  }
  /// A message goes as an RTS for lack of credit. The messages behind it wait for the peer's next
  /// credit frame, and go as RTS too only if that grants no bytes.
  void on_shortage() {
    if (shortage_ == Shortage::none) shortage_ = Shortage::told;
  }

  /// Takes a credit frame. Returns what is to be refunded.
  Credit on_grant(const Frame& frame) {
    const Credit grant = Credit::unpack(frame.tag);
    left_ += grant;
    granted_ += grant.requests;
    if (std::max(left_.requests, left_.bytes) > INT32_MAX || frame.data > INT32_MAX) {
      throw Violation("boundless credit");
    }
    window_ = static_cast<int64_t>(frame.data);
    if (shortage_ == Shortage::told) shortage_ = Shortage::lasting;
    if (grant.bytes > 0) shortage_ = Shortage::none;
    if (!(frame.flags & Frame::kRecall)) return {};
    const Credit spare{std::max<int64_t>(left_.requests - kLeastRequestWindow, 0),
                       std::max<int64_t>(left_.bytes, 0)};
    left_ -= spare;
    granted_ -= spare.requests;
    return spare;
  }

 private:
  enum class Shortage : uint8_t {
    none,
    told,     // an RTS has told the peer, whose answer is awaited
    lasting,  // the answer granted no bytes
  };

  Credit left_;
  int64_t granted_ = 0;  // of requests
  int64_t window_ = 0;   // of bytes
  Shortage shortage_ = Shortage::none;
};

}  // namespace netshm
