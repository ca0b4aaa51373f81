// Batches between two libfabric endpoints.
#pragma once

#include "tools/bench/batches.hpp"
#include "tools/bench/endpoint.hpp"
#include "tools/bench/neighbours.hpp"

namespace netshm::tool {

class PairWorkload : public BatchWorkload {
 public:
  void idle() final { endpoint_.progress(); }

 protected:
  PairWorkload(const Rank& rank, const Needs& needs, Endpoint::Config config);

  void tell(uint64_t word) final { endpoint_.tell(partner_, word); }
  uint64_t hear() final { return endpoint_.hear(); }

  Domain domain_;
  Endpoint endpoint_;
  Neighbours neighbours_;  ///< made first, so that a crowd has connected before the partner does
  std::vector<fi_addr_t> peers_;
  fi_addr_t partner_ = FI_ADDR_UNSPEC;

 private:
  void before_batch() final { neighbours_.make_traffic(); }
  std::string take_path() final;
  std::string entry() const final { return domain_.entry(); }
  void greet(fi_addr_t peer, bool first);

  std::optional<netshm_stats> stats_;
};

}  // namespace netshm::tool
