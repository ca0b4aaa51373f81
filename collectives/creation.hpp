// The three ways to make a group: fi_join_collective, and create_group with or without an
// allgather. They differ in how the members agree on an id and a layout.
#pragma once

#include <netshm/collective.h>

#include "ofi/endpoint/handle.hpp"

namespace netshm::collectives {

/// The context of an endpoint that can do collectives. Throws for any other endpoint.
Context& context_of(const EndpointHandle& endpoint);

int join(EndpointHandle& endpoint, const fi_collective_addr& members, uint64_t flags, fid_mc** out,
         void* context);
int create_group(EndpointHandle& endpoint, const netshm_group_attr& attr, fid_mc** out,
                 void* context);

}  // namespace netshm::collectives
