// The domains of `net` over InfiniBand and RoCE: one for each active port.
#pragma once

#include "core/hints.hpp"
#include "peer_api/provider.hpp"

namespace netshm::net {

#ifdef NETSHM_HAVE_VERBS

std::vector<Offer> verbs_offers(const Query& query, const Settings& settings);
/// Null if the entry is not a port's.
std::unique_ptr<Site> open_verbs_site(const fi_info& info, const Settings& settings);

#else

inline std::vector<Offer> verbs_offers(const Query&, const Settings&) { return {}; }
inline std::unique_ptr<Site> open_verbs_site(const fi_info&, const Settings&) { return nullptr; }

#endif

}  // namespace netshm::net
