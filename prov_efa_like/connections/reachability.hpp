// Keeps established connections reachable through NATs and stateful firewalls.
//
// Keepalives. Those forget a flow that is idle. The side that called sends a keepalive at once,
// which the peer answers from another port. A firewall that admits only replies drops that answer;
// if it arrives, no more keepalives are sent. Behind a NAT they go on regardless. While any such
// answer is missing, the side that is called does the same: a peer that has restarted can call
// through the flow of an older connection.
//
// A changed mapping. A packet from a new source is taken, but our own go there only once that
// address has echoed a challenge. The challenge is no longer than the packet that caused it.
//
// ICMP errors. "Port unreachable" ends a connection at once, unless it may come from a NAT that has
// lost its mapping or from a firewall on one of several rails, or the connection is encrypted and
// the error, which is not, may be forged.
//
// Keepalives and changed mappings concern the first subflow alone.
#pragma once

#include "core/settings/settings.hpp"
#include "prov_efa_like/connections/connection.hpp"

namespace netshm::net {

class Reachability {
 public:
  Reachability(Schedule& schedule, const Device& device, const Settings& settings);

  /// Zero if we send none.
  Duration keepalive_period() const { return period_; }

  /// `we_called` if our own hello may have opened the way for the peer's packets.
  void on_established(Connection& connection, bool we_called, Time now);
  /// Whether on_packet() has to see this authentic packet.
  static bool concerns(const Connection& connection, const PacketHeader& head, Bytes source) {
    return is_reachability(head.type) || (!comes_from(source, connection.route.remote) &&
                                          (head.path == 0 || connection.route.single_path));
  }
  void on_packet(Connection& connection, const PacketHeader& head, const Arrival& arrival,
                 Time now);
  /// Sends the keepalives that are due. Returns when to call it again.
  Time on_timer(Time now);

  static void on_port_unreachable(Connection& connection, Time now);
  /// Ends the connection if the peer has been silent for long enough after such an error.
  static void check_port_unreachable(Connection& connection, Time now);

 private:
  static bool comes_from(Bytes source, const Address& address) {
    return source.empty() || std::memcmp(source.data(), address.bytes().data(), source.size()) == 0;
  }

  void start_keepalives(Connection& connection, Time now);
  void on_new_source(Connection& connection, const PacketHeader& head, const Route& route,
                     Time now);
  uint64_t token_for(const Connection& connection, const Address& source, Time now) const;

  Schedule& schedule_;
  const Device& device_;
  const Duration period_;
  const Secret token_key_ = Secret::random();
  bool suspects_firewall_ = false;  // in front of us
  Time keepalives_due_ = kNever;
  List<Connection, &Connection::keepalive_hook> kept_alive_;
};

}  // namespace netshm::net
