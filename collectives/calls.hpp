#pragma once

#include "ofi/collective_calls.hpp"

namespace netshm::collectives {

/// For the Composition of an entry that has collectives.
const CollectiveCalls& calls();

}  // namespace netshm::collectives
