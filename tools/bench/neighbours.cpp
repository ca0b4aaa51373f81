#include "tools/bench/neighbours.hpp"

namespace netshm::tool {

size_t Neighbours::count(const Contender& contender) {
  return contender.crowd + (contender.busy_peer != Contender::Neighbour::kNone);
}

Neighbours::Neighbours(const Rank& rank, const Domain& domain, Endpoint& measured)
    : measured_(measured) {
  const Contender& contender = rank.contender;
  if (count(contender) == 0 || rank.index >= kPair) return;
  measured_address_ = own_domain_.emplace(rank, Needs{}).insert(measured.address());
  // Enough for a provider to give each whatever it keeps for its busy peers.
  constexpr int kMessagesOfEach = 1200;
  for (size_t i = 0; i < contender.crowd; ++i) {
    Endpoint& neighbour = introduce(domain, {});
    for (int sent = 0; sent < kMessagesOfEach; ++sent)
      neighbour.deliver_to(measured_, measured_address_);
  }
  if (contender.busy_peer == Contender::Neighbour::kNone) return;
  const bool remote = contender.busy_peer == Contender::Neighbour::kRemote;
  busy_ = &introduce(domain, {.forbid_shared_memory = remote});
}

Endpoint& Neighbours::introduce(const Domain& domain, const Endpoint::Config& config) {
  Endpoint& neighbour = endpoints_.emplace_back(*own_domain_, config);
  const fi_addr_t address = domain.insert(neighbour.address());
  neighbour.deliver_to(measured_, measured_address_);
  measured_.deliver_to(neighbour, address);
  return neighbour;
}

}  // namespace netshm::tool
