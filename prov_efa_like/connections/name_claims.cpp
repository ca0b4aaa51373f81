#include "prov_efa_like/connections/name_claims.hpp"

namespace netshm::net {
namespace {

/// Whether the caller is the peer of `other`, and has come by another of our addresses.
bool is_same_peer(const ReceivedHandshake& hello, const Connection& other, const Device& device) {
  const PeerIdentity& peer = other.peer();
  if (peer.alias == hello.alias || peer.incarnation != hello.packet.incarnation) return false;
  return other.locator() == hello.route.remote ||
         (peer.unproven && hello.name_unproven() &&
          device.same_host(other.locator(), hello.route.remote));
}

}  // namespace

Connection* incumbent_for(const ReceivedHandshake& hello, std::span<Connection* const> namesakes) {
  Connection* unanswered_call = nullptr;
  for (Connection* each : namesakes) {
    if (each->peer().alias == hello.alias) return each;
    if (each->call() && each->call()->cookie() == 0) unanswered_call = each;
  }
  return unanswered_call;
}

Verdict judge_claim(const ReceivedHandshake& hello, std::span<Connection* const> namesakes,
                    const Device& device, Time now) {
  const auto is_rival = [&](const Connection& other) {
    return other.is_established() && !is_same_peer(hello, other, device);
  };
  for (Connection* other : namesakes) {
    if (!hello.name_unproven()) break;
    // Somebody else has just answered our call at that address.
    const Call* call = other->call();
    if (call && call->cookie() != 0 && call->challenger() != hello.packet.incarnation)
      return Verdict::undecided;
    // A caller that receives at the holder's own address has taken its place.
    if (!is_rival(*other) || other->locator() == hello.route.remote) continue;
    if (const Verdict verdict = other->defend_name(now); verdict != Verdict::granted)
      return verdict;
  }
  const Connection* incumbent = incumbent_for(hello, namesakes);
  for (Connection* other : namesakes) {
    if (other != incumbent && is_rival(*other)) other->end_superseded(hello.packet.incarnation);
  }
  return Verdict::granted;
}

}  // namespace netshm::net
