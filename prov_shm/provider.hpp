// The provider "shm": usable alone, and as the peer of any owner.
#pragma once

#include "peer_api/provider.hpp"

namespace netshm::shm {

const Provider& provider();

/// What `shm` alone has for the query, but for the inject size.
std::vector<EntrySpec> entries(const Query& query, const Settings& settings);

}  // namespace netshm::shm
