#pragma once

#include "prov_efa_like/reliable/congestion.hpp"
#include "prov_efa_like/reliable/device_state.hpp"
#include "prov_efa_like/reliable/path_chooser.hpp"

namespace netshm::net {

/// Both directions of an established connection: bytes go in and come out once each and in order,
/// over datagrams that may be lost, repeated or reordered. Packets and time go in; packets and a
/// deadline come out. Sending is in stream_sending.cpp, the rest in stream.cpp.
class Stream final : ReceiverGrants::Party {
 public:
  /// Takes the next bytes in order, and returns how many. The rest is offered again.
  class Consumer {
   public:
    virtual size_t consume(Bytes bytes) = 0;

   protected:
    ~Consumer() = default;
  };

  /// What the handshake has settled.
  struct Terms {
    uint64_t id = 0;
    size_t largest_datagram = 0;
    size_t window = 0;
    unsigned path = 0;
  };

  Stream(DeviceState& device_state, const Address& locator)
      : device_state_(device_state),
        locator_(locator),
        paths_(device_state.device.traits().paths) {}

  ~Stream() { device_state_.grants.leave(*this); }

  /// Also for a new incarnation of the peer, to which all unacknowledged bytes are then sent.
  void establish(const Terms& terms, Time now);
  uint64_t id() const { return terms_.id; }

  /// As Channel::write, but all or nothing.
  size_t write(Bytes head, Bytes body, bool lend) noexcept;
  void return_loans();
  /// Sends what the windows allow. If `more_follows` what was written, we keep our turn.
  void transmit(Time now, bool more_follows = false) noexcept;
  size_t unsent() const { return flight_ ? flight_->buffer.end() - next_ : 0; }
  size_t burst_size() const { return burst_size_; }
  uint64_t acked() const { return acked_; }
  bool flushed() const { return !flight_; }
  /// No unacknowledged byte is older.
  Time unacked_since() const { return flight_ ? flight_->first_written : kNever; }

  /// The first half of taking a packet of this connection. Returns whether acked() or the room in
  /// the windows has changed.
  bool on_header(const PacketHeader& header, Bytes payload, Time now);
  /// The second half, for a packet of data.
  void on_data(const PacketHeader& header, Bytes payload, Consumer& consumer, Time now);
  /// No datagram above `size` gets through.
  void limit_datagrams(size_t size, Time now);

  /// Asks for a sign of life, unless there has just been one.
  void probe(Time now);
  /// Sends a packet that has a header, and `payload` or else our ack ranges.
  void send_control(PacketType type, Bytes payload = {}, uint64_t offset = 0,
                    std::optional<unsigned> path = {});
  void flush_ack();

  Time deadline() const;
  enum class Health { fine, unanswered, dead, stuck };
  Health on_timer(Time now, Consumer& consumer);
  Duration round_trip() const { return round_trip_.smoothed(); }
  /// How long to wait after the n-th packet that got no answer.
  Duration backoff(unsigned attempts) const;

 private:
  // Liveness is in no hurry, and the peer's keeper may take some milliseconds to step in.
  static constexpr unsigned kBackoffOfLiveness = 8;

  void on_turn() override { send_control(PacketType::ack); }
  bool awaits_turn() const { return flight_ && peer_window_ == 0 && !flight_->has_packets(); }
  PacketHeader header(PacketType type, unsigned path) const;
  size_t segment() const { return datagram_size_ - sizeof(PacketHeader); }
  void use_datagram_size(size_t size);
  size_t window() const;
  size_t send_burst(Range bytes, bool again, bool more_follows, Time now);
  bool on_ack(const Acknowledgement& ack, Time now);
  void suspect_datagram_size(const Flight::Outcome& outcome, Time now);
  void await_answer(Time now, Duration patience);
  void send_probe(Time now, unsigned path);
  void deliver_early_bytes(Consumer& consumer, Time now);

  DeviceState& device_state_;
  const Address& locator_;
  Terms terms_;

  // Sending. Positions count from 0; on the wire they are offset by tx_base_.
  uint64_t tx_base_ = 0;
  uint64_t acked_ = 0;
  uint64_t next_ = 0;
  std::unique_ptr<Flight> flight_;
  size_t peer_window_ = 0;
  size_t datagram_size_ = 0;
  size_t burst_size_ = 0;
  Time grow_datagrams_at_ = kNever;
  uint8_t size_strikes_ = 0;
  bool window_limited_ = false;
  bool peer_is_crowded_ = false;
  RoundTrip round_trip_;
  CongestionWindow congestion_;
  PathChooser paths_;
  Time retry_at_ = kNever;  // the device was busy, or memory was short

  // Receiving.
  uint64_t received_ = 0;
  Reassembly early_;
  size_t unacked_weight_ = 0;
  Time ack_at_ = kNever;
  uint8_t ack_path_ = 0;

  // Liveness.
  Time heard_at_;
  Time waiting_since_;
  Time probe_at_ = kNever;
  uint32_t probes_ = 0;         // without an answer
  uint32_t futile_probes_ = 0;  // without progress
};

}  // namespace netshm::net
