// The calls by which a fabric and a domain open other objects. They are kept apart from those two
// classes, so that each object can include its parent and no parent includes its children.
#pragma once

#include "ofi/composition.hpp"

namespace netshm {

int open_fabric_for(const Composition& composition, const char* name, fid_fabric** out,
                    void* context);

}  // namespace netshm
