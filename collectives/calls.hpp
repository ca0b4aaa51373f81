#pragma once

#include "ofi/composition.hpp"

namespace netshm::collectives {

/// For the Composition of an entry that has collectives.
extern const CollectiveCalls kCalls;

}  // namespace netshm::collectives
