// The provider "net": reliable datagrams over a NIC.
#pragma once

#include "peer_api/provider.hpp"

namespace netshm::net {

const Provider& provider();

/// An entry for each interface or port that suits the query, the best first. The caller fills in
/// the inject size, which depends on the peer provider too.
std::vector<EntrySpec> entries(const Query& query, const Settings& settings);

}  // namespace netshm::net
