#include "prov_efa_like/connections/reachability.hpp"

namespace netshm::net {
namespace {

constexpr Duration kTokenLife = 8s;  // and up to twice that
constexpr Duration kPauseBetweenChallenges = 1ms;
constexpr Duration kTimeToDisproveIcmp = 400ms;
constexpr int kKeepalivesToRestoreMapping = 3;
constexpr unsigned kSparePath = 1;

void send_bare(Connection& connection, PacketType type, uint64_t offset, const Route& route,
               unsigned path = 0) {
  connection.stream.first().send_bare({.type = type,
                                       .path = static_cast<uint8_t>(path),
                                       .connection = connection.stream.id(),
                                       .offset = offset},
                                      route);
}

void send_keepalive(Connection& connection) {
  const bool wants_reply = !connection.reach.behind_nat;
  send_bare(connection, PacketType::keepalive, wants_reply, connection.route);
}

Duration time_to_disprove_icmp(const Connection& connection) {
  return std::max<Duration>(
      connection.cipher || connection.stream.striped() ? kTimeToDisproveIcmp : 0s,
      kKeepalivesToRestoreMapping * 1ms * connection.reach.peer_nat_ms);
}

bool is_in_doubt(const Connection& connection) {
  return connection.reach.unreachable_since >= connection.stream.heard_at();
}

}  // namespace

Reachability::Reachability(Schedule& schedule, const Device& device, const Settings& settings)
    : schedule_(schedule),
      device_(device),
      // A peer that waits for us must hear of a new mapping well within its timeout.
      period_(!device.traits().tells_sources ? 0s
              : settings.peer_timeout > 0s ? std::min(settings.keepalive, settings.peer_timeout / 4)
                                           : settings.keepalive) {}

void Reachability::on_established(Connection& connection, bool we_called, Time now) {
  connection.keepalive_hook.unlink();
  suspects_firewall_ |= we_called;
  if (!suspects_firewall_ || period_ == 0s) return;
  start_keepalives(connection, now);
  if (!connection.reach.behind_nat) send_keepalive(connection);
}

void Reachability::start_keepalives(Connection& connection, Time now) {
  if (period_ == 0s || connection.keepalive_hook.is_linked()) return;
  kept_alive_.push_back(connection);
  if (keepalives_due_ != kNever) return;
  keepalives_due_ = now + period_;
  schedule_.host().set_timer(keepalives_due_);
}

Time Reachability::on_timer(Time now) {
  if (now < keepalives_due_) return keepalives_due_;
  for (Connection& connection : kept_alive_) {
    if (connection.phase == Connection::Phase::established) send_keepalive(connection);
  }
  return keepalives_due_ = kept_alive_.empty() ? kNever : now + period_;
}

void Reachability::on_packet(Connection& connection, const PacketHeader& head,
                             const Arrival& arrival, Time now) {
  const auto source = schedule_.host().format().parse(arrival.source.data(), arrival.source.size());
  if (!source || connection.phase != Connection::Phase::established) return;
  const bool is_new = *source != connection.route.remote;
  if (head.type == PacketType::keepalive_reply) {
    if (!is_new || connection.reach.behind_nat) return;
    connection.keepalive_hook.unlink();
    suspects_firewall_ = !kept_alive_.empty();
  } else if (is_new) {
    on_new_source(connection, head, {*source, arrival.local, true}, now);
  } else if (head.type == PacketType::keepalive) {
    if (head.offset != 0 && device_.traits().paths > kSparePath)
      send_bare(connection, PacketType::keepalive_reply, 0, {*source}, kSparePath);
  } else if (head.type == PacketType::path_challenge) {
    send_bare(connection, PacketType::path_response, head.offset, connection.route);
    connection.reach.behind_nat = connection.route.single_path = true;
    start_keepalives(connection, now);
  }
}

uint64_t Reachability::token_for(const Connection& connection, const Address& source,
                                 Time now) const {
  const int64_t period = now.time_since_epoch() / kTokenLife;
  return token_key_.sign({bytes_of(period), bytes_of(connection.incoming_id), source.bytes()})
      .words[0];
}

/// The token holds all that we need to know, so forged sources displace no genuine challenge.
void Reachability::on_new_source(Connection& connection, const PacketHeader& head,
                                 const Route& route, Time now) {
  Connection::Reach& reach = connection.reach;
  if (head.type == PacketType::path_response) {
    if (head.number > reach.moved_by &&
        (head.offset == token_for(connection, route.remote, now) ||
         head.offset == token_for(connection, route.remote, now - kTokenLife))) {
      reach.moved_by = head.number;
      connection.route = route;
      connection.probe_now(now);  // its reply shows what was lost meanwhile
    }
  } else if (head.type == PacketType::path_challenge) {
    // Both mappings have changed. The response may go there, as it is no longer than this.
    send_bare(connection, PacketType::path_response, head.offset, route);
  } else if (now >= reach.next_challenge) {
    reach.next_challenge = now + kPauseBetweenChallenges;
    send_bare(connection, PacketType::path_challenge, token_for(connection, route.remote, now),
              route);
  }
}

void Reachability::on_port_unreachable(Connection& connection, Time now) {
  if (connection.phase != Connection::Phase::established ||
      time_to_disprove_icmp(connection) == 0s) {
    return connection.end(Fate::lost, FI_ECONNRESET, "its process ended");
  }
  if (is_in_doubt(connection)) return;
  connection.reach.unreachable_since = now;
  connection.reach.doubt = Patience(now);
  connection.probe_now(now);  // and again until it answers, each time by way of the check below
}

void Reachability::check_port_unreachable(Connection& connection, Time now) {
  constexpr Duration kLongestPauseBetweenProbes = 250ms;  // if we run at all
  if (is_in_doubt(connection) && connection.reach.doubt.waited(now, kLongestPauseBetweenProbes) >=
                                     time_to_disprove_icmp(connection)) {
    connection.end(Fate::lost, FI_ECONNRESET, "its process ended");
  }
}

}  // namespace netshm::net
