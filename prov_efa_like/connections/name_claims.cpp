#include "prov_efa_like/connections/name_claims.hpp"

namespace netshm::net {
namespace {

// A holder that never proved the name either loses it after this much silence. One that did keeps
// it until its connection fails.
constexpr Duration kSilenceOfLostClaim = 3s;
constexpr Duration kPauseThatEndsContest = 500ms;  // a caller repeats its hello much sooner

/// The caller is the peer of `other`, and has come by another of our addresses.
bool is_same_peer(const ReceivedHandshake& hello, const Connection& other, const Device& device) {
  if (other.identity.alias == hello.alias || other.peer_incarnation != hello.packet.incarnation)
    return false;
  return other.route.remote == hello.route.remote ||
         (other.identity.unproven && hello.name_unproven() &&
          device.same_host(other.route.remote, hello.route.remote));
}

Verdict contest(Connection& holder, Time now) {
  Connection::Identity& identity = holder.identity;
  if (now - std::exchange(identity.last_contested, now) > kPauseThatEndsContest) {
    identity.contested_since = now;
    holder.probe_now(now);
  }
  if (holder.stream.heard_at() > identity.contested_since) {
    identity.last_contested = {};  // the next claim probes again
    return Verdict::refused;
  }
  const bool lost = identity.unproven && now - identity.contested_since >= kSilenceOfLostClaim;
  return lost ? Verdict::granted : Verdict::undecided;
}

}  // namespace

Connection* incumbent_for(const ReceivedHandshake& hello, std::span<Connection* const> namesakes) {
  Connection* unanswered_call = nullptr;
  for (Connection* each : namesakes) {
    if (each->identity.alias == hello.alias) return each;
    if (each->phase == Connection::Phase::calling && each->cookie == 0) unanswered_call = each;
  }
  return unanswered_call;
}

Verdict judge_claim(const ReceivedHandshake& hello, std::span<Connection* const> namesakes,
                    const Device& device, Time now) {
  const auto is_rival = [&](const Connection& other) {
    return other.phase == Connection::Phase::established && !is_same_peer(hello, other, device);
  };
  for (Connection* other : namesakes) {
    if (!hello.name_unproven()) break;
    // Somebody else has just answered our call at that address.
    if (other->phase == Connection::Phase::calling && other->cookie != 0 &&
        other->peer_incarnation != hello.packet.incarnation) {
      return Verdict::undecided;
    }
    // A caller that receives at the holder's own address has taken its place.
    if (!is_rival(*other) || other->route.remote == hello.route.remote) continue;
    if (const Verdict verdict = contest(*other, now); verdict != Verdict::granted) return verdict;
  }
  const Connection* incumbent = incumbent_for(hello, namesakes);
  for (Connection* other : namesakes) {
    if (other != incumbent && is_rival(*other)) other->end_superseded(hello.packet.incarnation);
  }
  return Verdict::granted;
}

}  // namespace netshm::net
