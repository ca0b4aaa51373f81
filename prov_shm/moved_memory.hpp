// FI_SHM_MOVE_REGIONS: puts a memfd behind the pages of a large private region, at the same
// addresses and with the same content, so that local peers can map them.
//
// Only whole pages move, since the rest of a page is somebody else's. They move when no other open
// region touches them, and move back when the last one that does has closed: at those two moments
// no peer can be using them. A fork copies them, so that the child has its own, as it expects.
#pragma once

#include "peer_api/provider.hpp"

namespace netshm::shm {

/// Called for every region in host memory, on any entry. The pages of a region that is not
/// `for_peers` are only kept where they are, since a NIC may have pinned them. If pages cannot
/// move, the log says why. Returns null if the setting is off. Thread-safe.
std::unique_ptr<RegionMove> move_region(MutableBytes region, bool for_peers,
                                        const Settings& settings);

}  // namespace netshm::shm
