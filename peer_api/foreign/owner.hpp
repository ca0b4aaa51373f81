// fi_peer(3): another provider, such as lnx or efa, as the owner of our shm. Each function takes
// the context of the call that opens our side, and refuses an owner with an older layout.
#pragma once

#include <memory>

#include "engine/receive_queue.hpp"

namespace netshm::foreign {

std::unique_ptr<CompletionOwner> cq_owner(void* context);
Counter::Owner counter_owner(void* context);
std::shared_ptr<ReceiveQueue> receive_queue(void* context);

}  // namespace netshm::foreign
