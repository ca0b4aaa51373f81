// The domains of `net` over UDP: one for each address of each interface.
#pragma once

#include "core/hints.hpp"
#include "peer_api/provider.hpp"

namespace netshm::net {

std::vector<Offer> udp_offers(const Query& query);
std::unique_ptr<Site> open_udp_site(const fi_info& info, const Settings& settings);

}  // namespace netshm::net
