#pragma once

#include "prov_efa_like/connections/call.hpp"
#include "prov_efa_like/connections/idle_check.hpp"
#include "prov_efa_like/connections/lane.hpp"
#include "prov_efa_like/connections/peer_identity.hpp"
#include "prov_efa_like/connections/reachability.hpp"
#include "prov_efa_like/device/remote_reader.hpp"

namespace netshm::net {

/// Guesses whether the application is sending a burst: messages close together, with no poll
/// between them. The first message is never part of one, so a lone message never waits.
class BurstDetector {
 public:
  /// Returns whether another message is likely to follow at once. `poll` counts the polls so far.
  bool on_flush(Flush when, uint64_t poll, Time now);
  /// The gap to the next message starts here. If the time of our own system call counted, a slow
  /// call would prevent all bursts.
  void on_transmitted(Time now) { flushed_at_ = now; }

 private:
  uint64_t poll_ = 0;  // these three as of the last flush
  Time flushed_at_;
  bool told_of_more_ = false;
};

/// A channel over the NIC: it carries the engine's frames on a Stream, and holds back a burst of
/// small frames so that they share datagrams. Handshaker opens it.
///
///   opening --establish()--> established --close()--> closing       end() leads from any phase
///      ^--------start_over()------'                                 to `over`
class Connection final : public SidebandChannel, public Lane::Host, public Scheduled {
 public:
  Connection(Transport& owner, Schedule& schedule, NatTraversal& traversal, DeviceState& first_rail,
             const ContextAddress& peer_name);

  size_t write(Bytes head, Bytes body, WriteOptions options) noexcept override;
  bool write_short(uint64_t first, uint64_t second, uint64_t third, const void* payload,
                   bool awaited) noexcept override;
  void flush(Flush when) noexcept override;
  size_t unsent() const noexcept override { return stream.unsent(); }
  void ask_for_acknowledgement() noexcept override;
  void end_zero_copy() override { stream.end_zero_copy(); }
  void abort(int error, const char* cause) noexcept override { end({Fate::lost, error, cause}); }
  void probe() noexcept override;
  void check_idle(bool is_client) noexcept override;
  void send_sideband(Bytes message) noexcept override;
  const Address& locator() const override { return reachability.route().remote; }
  size_t largest_datagram() const override { return stream.largest_datagram(); }
  size_t consume(Bytes bytes) override;

  /// Null unless we are calling the peer.
  Call* call() const { return phase_ == Phase::opening ? call_.get() : nullptr; }
  bool is_established() const { return phase_ == Phase::established; }
  bool is_over() const { return phase_ == Phase::over; }
  const Ending& ending() const { return ending_; }
  uint64_t nonce() const { return nonce_; }
  const PeerIdentity& peer() const { return peer_; }
  /// False if the token in `address` shows that it is another endpoint's, at the peer's port.
  bool may_lead_to(const Address& address) const { return may_match(peer_.token, address.token()); }

  void begin_call(std::unique_ptr<Call> call) { call_ = std::move(call); }
  /// `cipher` is null unless we encrypt.
  void establish(const PeerIdentity& peer, std::unique_ptr<PacketCipher> cipher,
                 Subflow::Terms terms, Time now);
  /// Prepares a new handshake with the restarted peer, which will get all unacknowledged bytes.
  void start_over();
  /// Tells the peer that we close on purpose.
  void close(Time now);
  /// The next poll tells the engine, and destroys the connection.
  void end(const Ending& ending) noexcept;
  /// The peer, which now has this incarnation, no longer knows the connection.
  void end_superseded(uint64_t incarnation) noexcept;
  /// Another caller claims the peer's name, and cannot prove it.
  Verdict defend_name(Time now);

  void transmit(Time now) noexcept;
  /// For a packet with our incoming id, which has not been authenticated yet. It may also take some
  /// of the packets that have arrived `behind` it, and then removes them.
  void on_packet(const DeviceState& rail, Bytes packet, Bytes& behind, const Arrival& arrival,
                 const Reception& reception);
  void on_icmp_error(const DeviceState& rail, const IcmpError& icmp, Time now);
  /// By an ICMP error, or if the port `is_taken`, by the word of another endpoint there.
  void on_port_unreachable(bool is_taken, Time now);
  /// The handshake has come over this link, so all packets take TCP.
  void tunnel_over(TcpLink& link, Time now);
  /// That of the first subflow, if it has one now.
  TcpLink* open_link() const { return lanes_.empty() ? nullptr : lanes_.front()->open_link(); }
  /// Has a device that gets no ICMP errors check in its own way whether the peer's process lives.
  void ask_if_alive() const;
  /// Tells `netshm run` once the peer has been silent for long.
  void note_silence(Duration length) const;
  /// Each inquiry takes another of the device's paths, in case the silence is one path's fault.
  unsigned next_inquiry_path() { return inquiries_++; }

  /// Sets the timer and asks for a poll. Call it after anything that may bring deadline() closer.
  void watch() {
    schedule_.set_timer(*this, deadline());
    schedule_.host().request_poll(false);
  }
  [[gnu::always_inline]] Time deadline() const {
    return is_established() ? stream.deadline() : call() ? call_->hello_due() : close_due_;
  }
  /// Ends the connection if none of the devices that could carry its stream works.
  void check_devices();
  /// The deadline has passed, and we are not calling. Returns whether a probe went unanswered.
  bool on_timer(Time now);

  const ContextAddress& name;  // the connection's key in its table
  Reachability reachability;
  Stream stream;
  // The ids in its packets. While we are calling, both are our nonce. ConnectionTable finds the
  // connection by them, so they change only through its set_ids().
  uint64_t incoming_id = 0;
  uint64_t outgoing_id = 0;

 private:
  enum class Phase : uint8_t { opening, established, closing, over };

  bool batches_for_link() const;
  void offer_head_start();
  /// Probes the peer until it answers, however lately it has been heard.
  void probe_now(Time now);
  bool doubt(bool port_is_taken, Time now);
  void send_close(Time now);

  /// Null if there can be no TCP. They are made when the first is needed.
  Lane* lane_of(const Subflow& subflow) noexcept;
  void on_tcp_packet(Subflow& subflow, const PacketHeader& header, Bytes payload, TcpLink* link,
                     Time now);
  void ask_for_tunnel_if_unanswered(Time now);
  MutableBytes landing_place() override;
  void landed(size_t size) override;
  void on_bulk_received() override;
  void on_lane_ready() override;
  void on_tunnel_opened(const Subflow& flow, Time now) override;
  void on_busy_tunnel_ended(Time now) override;
  void on_tcp_refused(bool tunnels, Time now) override;

  Schedule& schedule_;
  Device& device_;  // the first rail's
  Phase phase_ = Phase::opening;
  uint8_t inquiries_ = 0;
  uint32_t closes_sent_ = 0;
  BurstDetector bursts_;
  std::unique_ptr<Call> call_;
  std::unique_ptr<PacketCipher> cipher_;
  std::vector<std::unique_ptr<Lane>> lanes_;  // none, or one for each subflow
  uint64_t nonce_ = random_word();
  PeerIdentity peer_;
  NameContest contest_;
  IdleCheck idle_check_;
  Time close_due_ = kNever;
  Ending ending_;
};

}  // namespace netshm::net
