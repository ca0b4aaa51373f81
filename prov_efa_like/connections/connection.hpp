#pragma once

#include "core/security/admission.hpp"
#include "prov_efa_like/connections/schedule.hpp"
#include "prov_efa_like/device/remote_reader.hpp"
#include "prov_efa_like/reliable/stream.hpp"

namespace netshm::net {

/// A channel over the NIC: it puts the engine's frames on a Stream, and holds back a burst of small
/// ones so that they share datagrams. Handshaker opens it, and Reachability keeps its route.
class Connection final : public SidebandChannel, public Stream::Consumer, public Scheduled {
 public:
  enum class Phase : uint8_t { calling, established, closing, over };

  /// How the peer came by its name; see name_claims.hpp.
  struct Identity {
    uint64_t alias = 0;       // tells apart the addresses by which it may know us; 0 for our own
    uint64_t advertised = 0;  // a hash of its own name, which differs if we called it by an alias
    bool unproven = false;    // it called from elsewhere than the address that it advertises
    Time contested_since;
    Time last_contested;
  };

  /// The state of Reachability.
  struct Reach {
    bool behind_nat = false;    // we are
    uint32_t peer_nat_ms = 0;   // if the peer is, the period of its keepalives
    PacketNumber moved_by = 0;  // the path response that last changed the route
    Time next_challenge;
    Time unreachable_since;  // the first ICMP error since we last heard from the peer
    Patience doubt{Time()};  // since then
  };

  Connection(Transport& owner, Schedule& schedule, DeviceState& device_state,
             const ContextAddress& peer_name);

  size_t write(Bytes head, Bytes body, WriteOptions options) noexcept override;
  bool write_short(uint64_t first, uint64_t second, uint64_t third, const void* payload,
                   bool awaited) noexcept override;
  void flush(Flush when) noexcept override;
  void end_zero_copy() override { stream.end_zero_copy(); }
  void abort(int code, const char* reason) noexcept override;
  void probe() noexcept override;
  void send_sideband(Bytes message) noexcept override;
  const Address& locator() const override { return route.remote; }
  size_t largest_datagram() const override { return stream.largest_datagram(); }
  size_t consume(Bytes bytes) override;

  void transmit(Time now) noexcept;
  /// Probes the peer until it answers, however lately it has been heard.
  void probe_now(Time now);
  /// For a device that gets no ICMP errors.
  void ask_if_alive() const;
  /// It has sent something, and its deadline may have come closer.
  void watch() {
    schedule_.set_timer(*this, deadline());
    schedule_.host().request_poll(false);
  }
  /// The next poll tells the engine, and destroys the connection. `why` must outlive it.
  void end(Fate how, int code, const char* why) noexcept;
  /// The peer, which now has this incarnation, no longer knows the connection.
  void end_superseded(uint64_t incarnation) noexcept;
  Time deadline() const { return phase == Phase::established ? stream.deadline() : resend_at; }

  /// False if it is for another of the endpoints that have had the peer's port.
  bool may_lead_to(const Address& address) const { return may_match(peer_token, address.token()); }

  const ContextAddress& name;  // the table's key for it
  Route route;
  std::unique_ptr<PacketCipher> cipher;  // if we encrypt
  Stream stream;
  Phase phase = Phase::calling;

  Token peer_token;  // while calling, that of the address which the application gave
  Pass pass;         // with which we sign our handshake packets
  uint64_t nonce = 0;
  uint64_t peer_nonce = 0;
  uint64_t peer_incarnation = 0;
  uint64_t cookie = 0;
  // The ids in its packets, under which the table finds it. While calling, both are its nonce.
  uint64_t incoming_id = 0;
  uint64_t outgoing_id = 0;
  Patience patience;        // since the first hello
  Duration round_trip{};    // of the handshake
  Time resend_at = kNever;  // a hello or a close
  uint32_t attempts = 0;
  uint8_t path = 0;

  // Why it is over; while calling, why it may soon be.
  Fate fate = Fate::lost;
  int error = 0;
  const char* cause = nullptr;

  Identity identity;
  Reach reach;
  Hook keepalive_hook;

 private:
  Schedule& schedule_;
  DeviceState& device_state_;
  uint64_t burst_poll_ = 0;  // the poll after which the present burst began
  uint32_t burst_length_ = 0;
  bool told_of_more_ = false;  // at the last flush
  Time flushed_at_;
};

}  // namespace netshm::net
