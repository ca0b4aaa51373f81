#pragma once

#include "prov_efa_like/reliable/liveness.hpp"
#include "prov_efa_like/reliable/stream_receiver.hpp"
#include "prov_efa_like/reliable/stream_sender.hpp"

namespace netshm::net {

/// Both directions of an established connection: bytes go in and come out once each and in order,
/// over datagrams that may be lost, repeated or reordered. Packets and time go in; packets and a
/// deadline come out. It only joins its parts, which do not know each other's state.
///
/// Once transmit() has been called, there is a deadline for as long as a byte is unacknowledged.
class Stream final : ReceiverGrants::Sender {
 public:
  using Consumer = StreamReceiver::Consumer;
  using Health = Liveness::Health;

  /// What the handshake has settled.
  struct Terms {
    uint64_t id = 0;
    size_t largest_datagram = 0;
    size_t window = 0;
    unsigned path = 0;
    Duration round_trip{};  // or zero
    PacketCipher* cipher = nullptr;
  };

  Stream(DeviceState& device_state, const Route& route);
  ~Stream() { device_state_.grants.leave(*this); }

  /// Also for a new incarnation of the peer, to which all unacknowledged bytes are then sent.
  void establish(const Terms& terms, Time now);
  uint64_t id() const { return id_; }

  /// All or nothing. With `zero_copy`, `body` is read until acked() has passed it.
  size_t write(Bytes head, Bytes body, bool zero_copy) noexcept {
    return sender_.write(head, body, zero_copy, backlog_limit_ + path_.pacer.unpaced());
  }
  /// Copies what is still needed of all zero-copy bodies.
  void end_zero_copy() { sender_.end_zero_copy(); }
  /// Sends what the windows and the pacer allow, and returns whether there was any. If
  /// `more_follows` what was written, we keep our grant.
  bool transmit(Time now, bool more_follows = false) noexcept;
  size_t unsent() const { return sender_.unsent(); }
  size_t largest_datagram() const { return path_.size.datagram(); }
  size_t burst_size() const { return path_.size.burst(); }
  uint64_t acked() const { return sender_.acked(); }
  bool flushed() const { return sender_.flushed(); }
  /// No unacknowledged byte is older.
  Time unacked_since() const { return sender_.unacked_since(); }
  /// About what the path carries in two milliseconds. write() takes no more ahead of time, so a
  /// later message waits behind no more.
  size_t backlog_limit() const { return backlog_limit_; }
  /// How much of the peer's stream is in the network, by its own word: up to twice too much.
  size_t incoming_in_network() const { return (size_t{1} << peer_in_network_) - 1; }

  /// The first half of taking a packet of this connection; `payload` is without any trailer.
  /// Returns whether acked() or the room in the windows has changed.
  bool on_header(const PacketHeader& head, Bytes payload, const Reception& reception);
  /// The second half, for a packet of data.
  void on_data(const PacketHeader& head, Bytes payload, Consumer& consumer,
               const Reception& reception);
  /// No datagram above `size` gets through.
  void limit_datagrams(size_t size, Time now) { path_.size.limit(size, now); }

  /// Probes the peer, unless it has just given a sign of life.
  void keep_alive(Time now);
  /// Probes it in any case, and until it answers.
  void probe(Time now);
  Time heard_at() const { return liveness_.heard_at(); }
  /// Sends a packet that has a header, and `payload` or else our ack ranges.
  void send_control(PacketType type, Bytes payload = {}, uint64_t offset = 0,
                    std::optional<unsigned> path = {});
  void flush_ack();
  /// Sends a header that says nothing about the stream.
  void send_bare(const PacketHeader& head, const Route& route) {
    writer_.send_control(head, {}, route);
  }

  Time deadline() const;
  Health on_timer(Time now, Consumer& consumer);
  Duration round_trip() const { return path_.round_trip.smoothed(); }
  /// How long to wait after the n-th packet that got no answer.
  Duration backoff(unsigned attempts) const { return liveness_.backoff(attempts); }

 private:
  void on_granted() override { send_control(PacketType::ack); }
  PacketHeader header(PacketType type, unsigned path, Time now) const;
  bool read_ack(const PacketHeader& head, Bytes payload, Time probed_at, size_t marks,
                const Reception& reception);
  bool on_ack(const Acknowledgement& ack, const PathState::Feedback& feedback, Time now);
  Time on_probe_reply(const PacketHeader& head, Time now);
  Liveness::Wait wait() const;
  void send_probe(Time now, unsigned path);
  void size_backlog();

  DeviceState& device_state_;
  uint64_t id_ = 0;
  PacketWriter writer_;
  PathState path_;
  StreamSender sender_;
  StreamReceiver receiver_;
  Liveness liveness_;
  uint32_t backlog_limit_ = 0;
  uint16_t peer_marks_ = 0;
  uint8_t peer_in_network_ = 0;
  uint8_t ack_path_ = 0;
};

}  // namespace netshm::net
