// The other peers that a rank of a real job has. They are endpoints in the rank's own process, so
// that they need no core.
#pragma once

#include <list>
#include <optional>

#include "tools/bench/endpoint.hpp"

namespace netshm::tool {

class Neighbours {
 public:
  static size_t count(const Contender& contender);

  /// Opens those that the contender asks for. Each exchanges a message with `measured`.
  Neighbours(const Rank& rank, const Domain& domain, Endpoint& measured);

  /// Has the busy neighbour, if there is one, send a message.
  void make_traffic() {
    if (busy_) busy_->deliver_to(measured_, measured_address_);
  }

 private:
  Endpoint& introduce(const Domain& domain, const Endpoint::Config& config);

  Endpoint& measured_;
  std::optional<Domain> own_domain_;
  fi_addr_t measured_address_ = FI_ADDR_UNSPEC;
  std::list<Endpoint> endpoints_;
  Endpoint* busy_ = nullptr;
};

}  // namespace netshm::tool
