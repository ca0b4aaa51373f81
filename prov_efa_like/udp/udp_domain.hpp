// The domains of `net` over UDP: one for each address of each interface.
#pragma once

#include "peer_api/provider.hpp"

namespace netshm::net {

std::vector<EntrySpec> udp_entries(const Query& query, const Settings& settings);
std::unique_ptr<ProviderDomain> open_udp_domain(const fi_info& info, const Settings& settings);

}  // namespace netshm::net
