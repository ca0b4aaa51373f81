// What an entry of fi_getinfo is made of. plugin/ chooses the parts, so that ofi/ includes neither
// the providers nor the collectives.
#pragma once

#include "ofi/address_vector.hpp"
#include "peer_api/provider.hpp"

namespace netshm {

class EndpointHandle;

/// The entry points of fi_collective(3) and fi_av_set(3). They refuse by throwing Error.
struct CollectiveCalls {
  fi_ops_collective* operations;
  AddressVectorHandle::SetOpener open_set;
  int (*join)(EndpointHandle& endpoint, const fi_collective_addr& members, uint64_t flags,
              fid_mc** out, void* context);
  int (*query)(fi_collective_op collective, fi_collective_attr& attr, uint64_t flags);
  /// fi_open_ops on an endpoint gives `extension` for `extension_name`.
  const char* extension_name;
  void* extension;
};

struct Composition {
  const char* name;
  const Provider& provider;
  const CollectiveCalls* collectives = nullptr;
  std::unique_ptr<RegionMove> (*move_region)(MutableBytes region, bool for_peers,
                                             const Settings& settings) = nullptr;
};

/// What the collectives keep for one endpoint.
class CollectiveState {
 public:
  virtual ~CollectiveState() = default;
};

/// The table of an entry without collectives. libfabric's inline calls do not check for null.
inline fi_ops_collective no_collectives = {
    .size = sizeof(fi_ops_collective),
    .barrier = kUnsupported,
    .broadcast = kUnsupported,
    .alltoall = kUnsupported,
    .allreduce = kUnsupported,
    .allgather = kUnsupported,
    .reduce_scatter = kUnsupported,
    .reduce = kUnsupported,
    .scatter = kUnsupported,
    .gather = kUnsupported,
    .msg = kUnsupported,
    .barrier2 = kUnsupported,
};

}  // namespace netshm
