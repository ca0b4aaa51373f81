// The three ways to a group. They differ in how the members come to agree on an id and a layout.
#pragma once

#include <netshm/collective.h>

#include "ofi/endpoint/handle.hpp"

namespace netshm::collectives {

/// The engine of an endpoint that can do collectives; throws for any other.
Context& context_of(const EndpointHandle& endpoint);

int join(EndpointHandle& endpoint, const fi_collective_addr& members, uint64_t flags, fid_mc** out,
         void* context);
int create_group(EndpointHandle& endpoint, const netshm_group_attr& attr, fid_mc** out,
                 void* context);

}  // namespace netshm::collectives
