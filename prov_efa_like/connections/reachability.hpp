// Keeps established connections reachable through NATs and stateful firewalls.
//
// Keepalives. NATs and firewalls forget a flow that is idle. The side that called sends a keepalive
// at once, which the peer answers from another port. A firewall that admits only replies drops that
// answer; if it arrives, no more keepalives are sent. Behind a NAT they go on regardless. While any
// such answer is missing, a context also sends keepalives to those who call it, because a restarted
// peer may have called through the flow of an older connection.
//
// A changed mapping. A packet from a new source is taken, but our own go there only once that
// address has echoed a challenge. The challenge is no longer than the packet that caused it.
//
// Refusals. A "port unreachable" may come from a firewall that is being reloaded, that guards one
// of several rails or that rejects only datagrams; from a NAT that has lost its mapping; or from a
// forger. So it only raises a *doubt*: the peer is probed, and dialled if it has TCP. It is dead
// once it has been refused again, in either way, and has had a while to answer.
//
// Keepalives and changed mappings concern the first subflow alone.
#pragma once

#include "core/settings/settings.hpp"
#include "prov_efa_like/connections/schedule.hpp"
#include "prov_efa_like/reliable/stream.hpp"

namespace netshm::net {

class NatTraversal;

/// One connection's route, and what is known of the NATs on it.
class Reachability {
 public:
  Reachability(NatTraversal& traversal, Stream& stream, const Address& remote)
      : traversal_(traversal), stream_(stream), route_{remote} {}

  const Route& route() const { return route_; }
  /// Whether we are behind a NAT, as the peer sees us.
  bool behind_nat() const { return behind_nat_; }
  bool peer_is_behind_nat() const { return peer_keepalive_ms_ != 0; }
  /// Whether our NAT or a firewall may keep the peer from calling us.
  bool may_be_shielded() const { return behind_nat_ || keepalive_hook_.is_linked(); }

  // What the handshake finds out.
  void set_route(const Route& route) { route_ = route; }
  void on_challenge(const Address* local, bool behind_nat);
  /// `we_called` if our own hello may have opened a firewall for the peer's packets.
  /// `peer_keepalive_ms` is the peer's period if it is behind a NAT, and otherwise 0.
  void on_established(bool we_called, uint32_t peer_keepalive_ms, Time now);
  /// Forgets the route and its NATs, for a new handshake.
  void start_over(const Address& remote);
  void stop_keepalives() { keepalive_hook_.unlink(); }

  /// Whether on_packet() has to see this authentic packet.
  bool concerns(const PacketHeader& head, Bytes source) const {
    return is_reachability(head.type) ||
           (!comes_from(source, route_.remote) && (head.path == 0 || route_.single_path));
  }
  /// Returns whether the route has changed.
  bool on_packet(const PacketHeader& head, const Arrival& arrival, Time now);

  /// Whether another endpoint that answers at the peer's port is proof of its death.
  bool believes_successor() const {
    return !stream_.first().cipher() && !stream_.striped() && !peer_is_behind_nat();
  }
  /// A refusal has come. Returns false if an earlier one is still in doubt.
  bool begin_doubt(bool port_is_taken, Time now);
  /// Somebody listens at the peer's TCP port. Unless that is another endpoint, the doubt starts
  /// anew.
  void on_tcp_connected(Time now) {
    if (!port_is_taken_) doubt_ = Patience(now);
  }
  bool is_in_doubt() const { return doubt_since_ >= stream_.heard_at(); }
  /// Whether the peer has had its time since the error, and no packet has come from it.
  bool doubt_has_expired(Time now);

 private:
  friend NatTraversal;

  static bool comes_from(Bytes source, const Address& address) {
    return source.empty() || std::memcmp(source.data(), address.bytes().data(), source.size()) == 0;
  }
  void send_bare(PacketType type, uint64_t offset, const Route& route, uint8_t path = 0);
  /// A nonzero offset asks the peer for the answer from another port, which tests for a firewall.
  void send_keepalive();
  bool on_new_source(const PacketHeader& head, const Route& source, Time now);

  NatTraversal& traversal_;
  Stream& stream_;
  Route route_;
  bool behind_nat_ = false;
  bool port_is_taken_ = false;  // says the present doubt
  bool is_refused_again_ = false;
  uint32_t peer_keepalive_ms_ = 0;
  PacketNumber moved_by_ = 0;  // the path response that last changed the route
  Time next_challenge_;
  Time doubt_since_;  // the first "port unreachable" since we last heard from the peer
  Patience doubt_;
  Hook keepalive_hook_;
};

/// What the Reachability objects of one transport share. All keepalives leave together, so that a
/// sleeping process wakes once in a period, however many peers it has.
class NatTraversal {
 public:
  NatTraversal(const Schedule& schedule, const Device& device, const Settings& settings);

  /// Zero if we send no keepalives.
  Duration keepalive_period() const { return period_; }
  /// Sends the keepalives if they are due. Returns when to call it again.
  Time on_timer(Time now);

 private:
  friend Reachability;

  void start_keepalives(Reachability& connection, Time now);

  const Schedule& schedule_;
  const Duration period_;
  const Secret token_key_ = Secret::random();  // for path challenges
  bool suspects_firewall_ = false;             // that a firewall is in front of us
  Time keepalives_due_ = kNever;
  List<Reachability, &Reachability::keepalive_hook_> kept_alive_;
};

}  // namespace netshm::net
