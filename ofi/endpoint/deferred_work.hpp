// fi_trigger(3): from triggered calls and deferred work requests to a domain's Triggers.
#pragma once

#include "ofi/endpoint/handle.hpp"

namespace netshm {

/// For a checked request with FI_TRIGGER. Returns 0 or -FI_EAGAIN.
int await_trigger(EndpointHandle& endpoint, const Request& request);

/// FI_QUEUE_WORK, FI_CANCEL_WORK and FI_FLUSH_WORK.
int control_deferred_work(Domain& domain, int command, void* argument);

}  // namespace netshm
