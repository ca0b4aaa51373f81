#include "prov_efa_like/connections/reachability.hpp"

namespace netshm::net {

constexpr Duration kTokenLife = 8s;  // a token is accepted for up to twice that
constexpr Duration kPauseBetweenChallenges = 1ms;
constexpr Duration kTimeToDisproveIcmp = 400ms;
constexpr Duration kLongestPauseBetweenProbes = 250ms;  // unless we are suspended
constexpr int kKeepalivesToRestoreMapping = 3;
constexpr uint8_t kSparePath = 1;

void Reachability::on_challenge(const Address* local, bool behind_nat) {
  route_.local = local;
  behind_nat_ = behind_nat;
}

void Reachability::on_established(bool we_called, uint32_t peer_keepalive_ms, Time now) {
  peer_keepalive_ms_ = peer_keepalive_ms;
  traversal_.suspects_firewall_ |= we_called;
  if (traversal_.suspects_firewall_) traversal_.start_keepalives(*this, now);
  if (keepalive_hook_.is_linked() && !behind_nat_) send_keepalive();  // tests for a firewall
}

void Reachability::start_over(const Address& remote) {
  stop_keepalives();
  route_ = {remote};
  behind_nat_ = false;
  moved_by_ = 0;
  next_challenge_ = doubt_since_ = {};
}

void Reachability::send_bare(PacketType type, uint64_t offset, const Route& route, uint8_t path) {
  stream_.first().send_bare(
      {.type = type, .path = path, .connection = stream_.id(), .offset = offset}, route);
}

void Reachability::send_keepalive() {
  stream_.first().send_bare(
      {.type = PacketType::keepalive, .connection = stream_.id(), .offset = !behind_nat_});
}

bool Reachability::on_packet(const PacketHeader& head, const Arrival& arrival, Time now) {
  const AddressFormat& format = traversal_.schedule_.host().format();
  const auto source = format.parse(arrival.source.data(), arrival.source.size());
  if (!source) return false;
  const bool is_new = *source != route_.remote;
  if (head.type == PacketType::keepalive_reply) {
    if (!is_new || behind_nat_) return false;
    stop_keepalives();
    traversal_.suspects_firewall_ = !traversal_.kept_alive_.empty();
  } else if (is_new) {
    return on_new_source(head, {*source, arrival.local, true}, now);
  } else if (head.type == PacketType::keepalive) {
    if (head.offset != 0 && stream_.first().rail.device.traits().paths > kSparePath)
      send_bare(PacketType::keepalive_reply, 0, {*source}, kSparePath);
  } else if (head.type == PacketType::path_challenge) {
    send_bare(PacketType::path_response, head.offset, route_);
    behind_nat_ = route_.single_path = true;
    traversal_.start_keepalives(*this, now);
  }
  return false;
}

/// We keep no record of a challenge, and check the response by computing its token again. Packets
/// with forged sources therefore cannot displace the challenge to the genuine one.
bool Reachability::on_new_source(const PacketHeader& head, const Route& source, Time now) {
  const auto token_at = [&](Time time) {
    const std::array<uint64_t, 2> scope{uint64_t(time.time_since_epoch() / kTokenLife),
                                        stream_.id()};
    return traversal_.token_key_.sign({bytes_of(scope), source.remote.bytes()}).words[0];
  };
  if (head.type == PacketType::path_response) {
    if (head.number <= moved_by_) return false;
    if (head.offset != token_at(now) && head.offset != token_at(now - kTokenLife)) return false;
    moved_by_ = head.number;
    route_ = source;
    return true;
  }
  if (head.type == PacketType::path_challenge) {
    // Both sides' mappings have changed. Answering amplifies nothing: the challenge was as long.
    send_bare(PacketType::path_response, head.offset, source);
  } else if (now >= next_challenge_) {
    next_challenge_ = now + kPauseBetweenChallenges;
    send_bare(PacketType::path_challenge, token_at(now), source);
  }
  return false;
}

bool Reachability::begin_doubt(bool port_is_taken, Time now) {
  port_is_taken_ = port_is_taken || (port_is_taken_ && is_in_doubt());
  is_refused_again_ = is_in_doubt();
  if (is_refused_again_) return false;
  doubt_since_ = now;
  doubt_ = Patience(now);
  return true;
}

bool Reachability::doubt_has_expired(Time now) {
  const Duration time_to_disprove = std::max<Duration>(
      kTimeToDisproveIcmp, kKeepalivesToRestoreMapping * 1ms * peer_keepalive_ms_);
  return is_in_doubt() && doubt_.waited(now, kLongestPauseBetweenProbes) >= time_to_disprove &&
         is_refused_again_;
}

NatTraversal::NatTraversal(const Schedule& schedule, const Device& device, const Settings& settings)
    : schedule_(schedule),
      // A peer that waits for us must hear of a new mapping well within its timeout.
      period_(!device.traits().tells_sources ? 0s
              : settings.peer_timeout > 0s ? std::min(settings.keepalive, settings.peer_timeout / 4)
                                           : settings.keepalive) {}

void NatTraversal::start_keepalives(Reachability& connection, Time now) {
  if (period_ == 0s || connection.keepalive_hook_.is_linked()) return;
  kept_alive_.push_back(connection);
  if (keepalives_due_ != kNever) return;
  keepalives_due_ = now + period_;
  schedule_.host().set_timer(keepalives_due_);
}

Time NatTraversal::on_timer(Time now) {
  if (now < keepalives_due_) return keepalives_due_;
  for (Reachability& connection : kept_alive_) connection.send_keepalive();
  return keepalives_due_ = kept_alive_.empty() ? kNever : now + period_;
}

}  // namespace netshm::net
