// The latency and stream tests run the same loops on libfabric and on UCX. The library is their
// base class, so that no virtual call is measured.
#pragma once

#include <memory>

#include "tools/bench/workloads/transfer.hpp"
#include "tools/support/error.hpp"
#ifdef NETSHM_HAVE_UCX
#include "tools/bench/workloads/ucx_transfer.hpp"
#endif

namespace netshm::tool {

template <template <class Library> class Loop>
std::unique_ptr<Workload> start_on_its_library(const Rank& rank, auto option) {
  if (!rank.contender.is_ucx()) return std::make_unique<Loop<TransferWorkload>>(rank, option);
#ifdef NETSHM_HAVE_UCX
  return std::make_unique<Loop<UcxTransfer>>(rank, option);
#else
  throw Unavailable("netshm was built without UCX's headers");
#endif
}

}  // namespace netshm::tool
