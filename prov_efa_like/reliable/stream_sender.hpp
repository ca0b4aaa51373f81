#pragma once

#include "prov_efa_like/reliable/device_state.hpp"

namespace netshm::net {

/// The outgoing half of a stream: it keeps bytes until they are acknowledged, and knows which have
/// never left. Its subflows take them from here. Positions count from 0.
class StreamSender {
 public:
  explicit StreamSender(DeviceState& device_state) : device_state_(device_state) {}

  /// All unacknowledged bytes count as unsent again, the first of them at `offset` on the wire.
  void establish(uint64_t offset) {
    first_offset_ = offset - acked_;
    next_ = acked_;
    if (state_) state_->packets.forget();
  }

  /// All or nothing. It takes nothing while `backlog_limit` bytes are unsent. Packets will
  /// probably carry `segment` bytes, which is 0 if they will go over TCP.
  size_t write(Bytes head, Bytes body, SendBuffer::Keeping keeping, bool awaited, size_t segment,
               size_t backlog_limit) noexcept {
    if (state_ && (unsent() >= backlog_limit || device_state_.copies.in_use() >= kMostCopiedBytes))
      return 0;
    try {
      if (!state_) {
        state_ = device_state_.take_unacknowledged();
        state_->bytes.start_at(acked_);
        state_->since = kNever;  // until on_transmit()
      }
      state_->bytes.append(head, body, keeping, segment);
      if (awaited) await_all();
      return head.size() + body.size();
    } catch (const std::bad_alloc&) {
      if (state_ && state_->bytes.empty()) state_.reset();
      return 0;
    }
  }
  void end_zero_copy() {
    if (state_) state_->bytes.end_zero_copy();
  }
  size_t unsent() const { return state_ ? state_->bytes.end() - next_ : 0; }
  size_t in_flight() const { return next_ - acked_; }
  uint64_t acked() const { return acked_; }
  bool flushed() const { return !state_; }
  Time unacked_since() const { return state_ ? state_->since : kNever; }

  /// The `offset` that a packet's header gives to position 0.
  uint64_t first_offset() const { return first_offset_; }
  /// The position that the packet acknowledges, which may be nonsense.
  uint64_t position_of_ack(const PacketHeader& head) const { return head.ack - first_offset_; }
  bool has_sent(uint64_t position) const { return position <= next_; }

  // These need bytes that are unacknowledged.

  SendBuffer& bytes() const { return state_->bytes; }
  /// It comes and goes with the bytes, so that an idle stream holds no memory.
  Flight& first_flight() const { return state_->packets; }
  void await_all() { awaited_ = state_->bytes.end(); }
  /// The end of the last bytes for whose acknowledgement the application waits, or 0.
  uint64_t awaited() const { return awaited_ > acked_ ? awaited_ : 0; }
  /// Unlike write(), the caller knows the time.
  void on_transmit(Time now) { state_->since = std::min(state_->since, now); }
  /// Those that have never left, as far as the stream's window lets them.
  Range new_bytes() const { return {next_, std::min(state_->bytes.end(), acked_ + kStreamWindow)}; }
  void on_sent(uint64_t end) { next_ = end; }
  /// All before `position` has arrived.
  void release_before(uint64_t position) {
    NETSHM_ASSERT(state_ && position <= next_);
    if (position <= acked_) return;
    acked_ = position;
    state_->bytes.release_before(acked_);
    if (state_->bytes.empty()) device_state_.give_back(std::move(state_));
  }

  bool waits_for_room = false;  // a subflow has found its device full

 private:
  static constexpr size_t kMostCopiedBytes = kStreamWindow;  // of all connections of a context

  DeviceState& device_state_;
  std::unique_ptr<Unacknowledged> state_;
  uint64_t first_offset_ = 0;
  uint64_t acked_ = 0;
  uint64_t next_ = 0;
  uint64_t awaited_ = 0;
};

}  // namespace netshm::net
