// The calls by which a fabric and a domain open other objects. They stand above all of those, so
// that each object can know its parent and no parent knows its children.
#pragma once

#include "ofi/composition.hpp"

namespace netshm {

/// fi_fabric(3).
int open_fabric_for(const Composition& composition, const char* name, fid_fabric** out,
                    void* context);

}  // namespace netshm
