#pragma once

#include "prov_efa_like/reliable/ack_tracker.hpp"
#include "prov_efa_like/reliable/link_sender.hpp"
#include "prov_efa_like/reliable/liveness.hpp"

namespace netshm::net {

/// What the subflows of a connection share.
struct StreamBytes {
  explicit StreamBytes(DeviceState& first_rail)
      : outgoing(first_rail), pool(first_rail.early_bytes) {}

  uint64_t id = 0;
  StreamSender outgoing;
  StreamReceiver incoming;
  BufferPool& pool;      // for incoming bytes
  uint64_t awaited = 0;  // the end of incoming bytes whose sender waits for their ack, or 0
  bool striped = false;  // it has several subflows
};

/// A connection's packets between one of our rails and one of the peer's. It has its own numbers,
/// acknowledgements, windows and timers, as in multipath QUIC. It only joins its parts, which do
/// not know each other's state.
class Subflow final : ReceiverGrants::Sender {
 public:
  using Health = Liveness::Health;

  /// What the handshake has settled.
  struct Terms {
    size_t largest_datagram = 0;
    size_t window = 0;
    unsigned path = 0;
    Duration round_trip{};  // or zero
    PacketCipher* cipher = nullptr;
  };

  Subflow(DeviceState& device_state, const Route& route, StreamBytes& stream, unsigned index);
  ~Subflow() { rail.grants.leave(*this); }

  void establish(const Terms& terms, Time now);
  unsigned index() const { return subflow_of(writer_.next_number()); }
  PacketCipher* cipher() const { return writer_.cipher(); }
  const PathState& path() const { return path_; }
  const Route& route() const { return writer_.route(); }
  /// Whether it has bytes in flight, or lost ones to send again.
  bool busy() const { return sender_.busy() || (tcp_ && tcp_->busy()); }
  size_t in_flight() const { return sender_.in_flight() + (tcp_ ? tcp_->in_flight() : 0); }
  const Liveness& liveness() const { return liveness_; }
  /// About what its path carries in two milliseconds.
  size_t backlog_limit() const {
    return tcp_ && tcp_->takes_bulk ? tcp_->backlog_limit() : backlog_limit_;
  }
  /// How much of the peer's stream is in the network, by its own word: up to twice too much.
  size_t incoming_in_network() const { return (size_t{1} << peer_in_network_) - 1; }

  /// Returns whether it sent anything. The stream must not be flushed.
  bool transmit(SubflowSender::Turn turn, Time& now) noexcept;
  /// Sends a packet that has a header, and `payload` or else our ack ranges.
  void send_control(PacketType type, Bytes payload = {}, uint64_t offset = 0,
                    std::optional<unsigned> path = {});
  /// Sends a header that says nothing about the stream: in a datagram, on a link, or as all else.
  void send_bare(const PacketHeader& head, const Route& route) {
    writer_.send_datagram(head, {}, route, is_silent());
  }
  void send_bare(const PacketHeader& head, TcpLink& link) {
    iovec room;
    writer_.send_on(link, head, {&room, 1});
  }
  void send_bare(const PacketHeader& head) { writer_.send_control(head, {}, true); }
  void on_writable() { sender_.on_writable(); }
  void flush_ack();
  void ack_at_once() { acks_.ack_at_once(); }

  /// Returns whether the acknowledged bytes or the room in the windows have changed.
  bool on_header(const PacketHeader& head, Bytes payload, const Reception& reception);
  void on_data(const PacketHeader& head, Bytes payload, StreamReceiver::Consumer& consumer,
               const Reception& reception);
  /// A shortcut for the packets that have arrived behind the one with this `head`, which on_data()
  /// has just had. It takes those that only continue it, and returns their size.
  size_t on_train(const PacketHeader& head, Bytes packets, StreamReceiver::Consumer& consumer,
                  const Reception& reception);
  /// No datagram above `size` gets through.
  void limit_datagrams(size_t size, Time now) { path_.size.limit(size, now); }

  /// Probes the peer until it answers.
  void probe(Time now);
  /// Probes it once. If we are `searching`, each probe takes another of the device's paths.
  void probe_once(bool searching, Time now);

  Time deadline() const {
    return std::min(
        {acks_.ack_due(), sender_.transmit_due(), sender_.loss_due(), liveness_.probe_due()});
  }
  /// Call this first when the deadline has passed. Returns whether transmit() is due.
  bool may_resume(Time now);
  /// Call this next: it sends the ack or the probe that is due.
  Health on_timer(Time now);

  // For its TCP link.

  /// `sender` is null when there is to be no TCP any more.
  void use_tcp(LinkSender* sender) { tcp_ = sender; }
  /// From now on all packets take the tunnel, or if that is null, the device again.
  void set_tunnel(Tunnel* tunnel);
  bool tunnels() const { return writer_.tunnel() != nullptr; }
  /// Whether a burst of this size would take the link.
  bool prefers_link(size_t size) const { return tcp_ && (tunnels() || tcp_->takes(size)); }
  /// Whether bulk takes a link on a path so short that the hosts are the limit.
  bool has_fast_link() const { return tcp_ && tcp_->takes_bulk && path_.round_trip.base() < 1ms; }
  bool fills_link() const { return tcp_ && tcp_->fills_link(); }
  size_t owed_to_link() const { return tcp_ ? tcp_->owed() : 0; }
  /// What the link has not delivered is to be sent again.
  void on_link_lost();
  /// The stream has taken `size` more bytes of the bulk packet `head`, which `ends` with them.
  void on_bulk(const PacketHeader& head, size_t size, bool ends, Time now);

  // For Multipath.

  /// When packets of ours were last acknowledged, or a probe answered.
  Time answered_at() const { return answered_at_; }
  /// One subflow leads. It waits for the peer while any byte is unacknowledged, and the others only
  /// for their own packets.
  void set_lead(bool leads) { leads_ = leads; }
  /// An ack on some subflow has flushed the stream.
  void on_flushed();
  /// Gives it what we have under way, and stops our timers. If it throws, it has done nothing.
  void hand_over_to(Subflow& heir);
  /// It carries data for the first time, or again. A probe has just taken `round_trip`.
  void start_over(Duration round_trip);
  /// Our silence is not the peer's death, as another subflow has been answered.
  void keep_waiting(Time now) { liveness_.restart(wait(), now); }
  /// As Liveness::hurry.
  void hurry_probes(Time now) { liveness_.hurry(now); }

  DeviceState& rail;

 private:
  void on_granted() override { send_control(PacketType::ack); }
  PacketHeader header(PacketType type, unsigned path, Time now) const;
  bool read_ack(const PacketHeader& head, Bytes payload, Time probed_at, size_t marks,
                const Reception& reception);
  bool on_ack(const Acknowledgement& ack, const PathState::Feedback& feedback, Time now);
  Time on_probe_reply(const PacketHeader& head, Time now);
  void on_payload(const PacketHeader& head, size_t size, const Reception& reception);
  bool transmit_on_link(SubflowSender::Turn turn, Time& now);
  void answer_if_awaited();
  bool is_silent() const { return liveness_.unanswered() > 1; }
  bool must_wait() const;
  Liveness::Wait wait() const;
  void send_probe(Time now, unsigned path);
  void size_backlog();

  StreamBytes& stream_;
  PacketWriter writer_;
  PathState path_;
  SubflowSender sender_;
  LinkSender* tcp_ = nullptr;
  AckTracker acks_;
  Liveness liveness_;
  Time answered_at_;
  uint32_t backlog_limit_ = 0;
  uint16_t peer_marks_ = 0;
  uint8_t peer_in_network_ = 0;
  uint8_t ack_path_ = 0;
  bool leads_ = false;
};

}  // namespace netshm::net
