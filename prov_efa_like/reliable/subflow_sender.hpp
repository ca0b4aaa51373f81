#pragma once

#include "prov_efa_like/reliable/packet_writer.hpp"
#include "prov_efa_like/reliable/path_state.hpp"
#include "prov_efa_like/reliable/stream_sender.hpp"

namespace netshm::net {

/// The outgoing half of a subflow: it sends the stream's next bytes, and those that it has lost, as
/// the path and the receiver allow.
class SubflowSender {
 public:
  /// What an acknowledgement has brought.
  struct Progress {
    size_t acked_packets = 0;
    bool advanced = false;  // the position that this subflow has heard to be acknowledged
    bool lost = false;
  };
  /// What a call of transmit() is to do.
  struct Turn {
    bool more_follows = false;  // the engine has more to write, so we keep our grant
    bool one_burst = false;     // other subflows want their share
  };

  SubflowSender(DeviceState& device_state, StreamSender& stream, unsigned subflow)
      : device_state_(device_state),
        stream_(stream),
        own_flight_(subflow == 0 ? nullptr : std::make_unique<Flight>()) {}

  void establish(size_t peer_window);

  /// Whether it has bytes in flight, or lost ones to send again.
  bool busy() const { return !stream_.flushed() && !flight().idle(); }
  size_t in_flight() const { return stream_.flushed() ? 0 : flight().in_flight(); }
  bool awaits_grant() const { return peer_window_ == 0 && !stream_.flushed() && flight().empty(); }

  /// Returns whether it has begun to wait for a grant, which the peer must be told.
  bool asks_for_grant(const PathState& path, Time now) {
    return peer_is_crowded_ && gives_up_window(path, now);
  }
  /// Sends what it may, in packets like `head`, and returns how many. `now` moves on during a long
  /// call.
  size_t transmit(PathState& path, PacketWriter& writer, PacketHeader head, Turn turn, Time& now);

  /// The next bytes take the TCP link, which says itself when it has room. Returns false if they
  /// must wait for the memory that would note their loss.
  bool leave_to_link(PathState& path, Time now);

  /// Whether the last burst has told the peer that its ack may be late.
  bool expects_late_ack() const { return expects_late_ack_; }

  /// Takes the receiver's window from its newest packet. Returns whether we may now send more.
  bool on_window(const PacketHeader& head);
  /// Packets count as arrived only by this subflow's own acks, or it would get no round trips.
  uint64_t acked() const { return acked_; }
  Progress on_ack(PathState& path, const Acknowledgement& ack, PathState::Feedback feedback,
                  Time now);
  /// The stream is flushed, or another subflow has taken over.
  void rest();
  /// Sends again what `failed` has under way. If it throws, it has done nothing.
  void take_over(SubflowSender& failed);

  /// When transmit() may go on, after it has paused for the pacer, the device or memory.
  Time transmit_due() const { return resume_at_; }
  /// The device has room again, so that pause is over.
  void on_writable() { resume_at_ = kNever; }
  Time loss_due() const { return stream_.flushed() ? kNever : flight().loss_deadline(); }
  /// The stream must not be flushed.
  Flight& flight() const { return own_flight_ ? *own_flight_ : stream_.first_flight(); }

 private:
  size_t window(const PathState& path, Time now) const;
  bool gives_up_window(const PathState& path, Time now);
  size_t next_burst(const PathState& path, size_t wanted, size_t window);
  size_t send_burst(PathState& path, PacketWriter& writer, const PacketHeader& head,
                    uint8_t last_flags, Range& bytes, Time& now);

  DeviceState& device_state_;
  StreamSender& stream_;
  const std::unique_ptr<Flight> own_flight_;
  uint64_t acked_ = 0;
  Time resume_at_ = kNever;
  uint32_t peer_window_ = 0;
  bool peer_is_crowded_ = false;
  bool window_limited_ = false;
  bool resting_ = true;
  bool expects_late_ack_ = false;
};

}  // namespace netshm::net
