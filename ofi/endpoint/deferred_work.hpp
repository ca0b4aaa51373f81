// fi_trigger(3): from deferred work requests to a domain's Triggers.
#pragma once

#include "ofi/domain.hpp"

namespace netshm {

/// FI_QUEUE_WORK, FI_CANCEL_WORK and FI_FLUSH_WORK.
int control_deferred_work(Domain& domain, int command, void* argument);

}  // namespace netshm
