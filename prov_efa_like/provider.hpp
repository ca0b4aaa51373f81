// The provider "net": reliable datagrams over a NIC.
#pragma once

#include "peer_api/provider.hpp"

namespace netshm::net {

const Provider& provider();

/// One for each interface or port that suits the query, the best first; but for the inject size.
std::vector<EntrySpec> entries(const Query& query, const Settings& settings);

}  // namespace netshm::net
