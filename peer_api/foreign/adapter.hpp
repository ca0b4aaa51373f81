// fi_peer(3): another provider, such as lnx or efa, as the owner of our shm. Each function takes
// the context of the call that opens our side, and refuses an owner with an older layout.
#pragma once

#include <functional>
#include <memory>

#include "core/hmem/locator.hpp"
#include "peer_api/owner.hpp"

namespace netshm::foreign {

std::unique_ptr<CompletionOwner> cq_owner(void* context);
std::function<void(bool succeeded)> counter_owner(void* context);
std::unique_ptr<ReceiveOwner> receive_owner(void* context, const hmem::Locator& locator);

}  // namespace netshm::foreign
