// The domains of `net` over UDP: one for each address of each interface.
#pragma once

#include "prov_efa_like/nic_domain.hpp"

namespace netshm::net {

std::vector<EntrySpec> udp_entries(const Query& query, const Settings& settings,
                                   bool with_those_that_are_down);
std::unique_ptr<NicDomain> open_udp_domain(const fi_info& info, const Settings& settings);

}  // namespace netshm::net
