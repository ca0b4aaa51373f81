#pragma once

#include "prov_efa_like/reliable/packet_writer.hpp"
#include "prov_efa_like/reliable/path_state.hpp"

namespace netshm::net {

/// The outgoing half of a stream: it keeps bytes until they are acknowledged, and sends them, and
/// those that were lost, as the path and the receiver allow. Positions count from 0.
class StreamSender {
 public:
  /// What an acknowledgement has brought.
  struct Progress {
    size_t acked_packets = 0;
    bool advanced = false;  // acked()
    bool lost = false;
  };

  explicit StreamSender(DeviceState& device_state) : device_state_(device_state) {}

  /// All unacknowledged bytes count as unsent again, the first of them at `offset` on the wire.
  void establish(uint64_t offset, size_t peer_window);

  /// All or nothing. It takes nothing while `backlog_limit` bytes are unsent.
  size_t write(Bytes head, Bytes body, bool zero_copy, size_t backlog_limit) noexcept;
  void end_zero_copy();
  size_t unsent() const { return state_ ? state_->bytes.end() - next_ : 0; }
  uint64_t acked() const { return acked_; }
  bool flushed() const { return !state_; }
  Time unacked_since() const { return state_ ? state_->since : kNever; }
  bool awaits_grant() const { return state_ && peer_window_ == 0 && state_->packets.empty(); }

  /// Returns whether it has begun to wait for a grant, which the peer must be told.
  bool asks_for_grant(const PathState& path, Time now) {
    if (!peer_is_crowded_) [[likely]]
      return false;
    return gives_up_window(path, now);
  }
  /// Sends what it may, in packets like `head`, and returns how many. If `more_follows` what was
  /// written, we keep our grant. `now` moves on during a long call.
  size_t transmit(PathState& path, PacketWriter& writer, PacketHeader head, bool more_follows,
                  Time& now);

  /// Takes the receiver's window from its newest packet. Returns whether we may now send more.
  bool on_window(const PacketHeader& head);
  /// The position that the packet acknowledges, which may be nonsense.
  uint64_t position_of_ack(const PacketHeader& head) const { return head.ack - first_offset_; }
  bool has_sent(uint64_t position) const { return position <= next_; }
  Progress on_ack(PathState& path, const Acknowledgement& ack, PathState::Feedback feedback,
                  Time now);

  /// When transmit() may go on, after it has paused for the pacer, the device or memory.
  Time transmit_due() const { return resume_at_; }
  Time loss_due() const { return state_ ? state_->packets.loss_deadline() : kNever; }

 private:
  size_t window(const PathState& path, Time now) const;
  bool gives_up_window(const PathState& path, Time now);
  size_t next_burst(const PathState& path, size_t wanted, size_t window);
  size_t send_burst(PathState& path, PacketWriter& writer, const PacketHeader& head,
                    uint8_t last_flags, Range& bytes, Time& now);

  DeviceState& device_state_;
  std::unique_ptr<Unacknowledged> state_;
  uint64_t first_offset_ = 0;  // on the wire, of position 0
  uint64_t acked_ = 0;
  uint64_t next_ = 0;
  Time resume_at_ = kNever;
  uint32_t peer_window_ = 0;
  bool peer_is_crowded_ = false;
  bool window_limited_ = false;
};

}  // namespace netshm::net
