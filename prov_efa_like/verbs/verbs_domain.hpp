// The domains of `net` over InfiniBand and RoCE: one for each active port.
#pragma once

#include "prov_efa_like/discovery/interface_filter.hpp"
#include "prov_efa_like/nic_domain.hpp"

namespace netshm::net {

#ifdef NETSHM_HAVE_VERBS

std::vector<EntrySpec> verbs_entries(const Query& query, const Settings& settings,
                                     const InterfaceFilter& filter);
/// Null if `info` describes a UDP interface, and not an RDMA port.
std::unique_ptr<NicDomain> open_verbs_domain(const fi_info& info, const Settings& settings);

#else

inline std::vector<EntrySpec> verbs_entries(const Query&, const Settings&, const InterfaceFilter&) {
  return {};
}
inline std::unique_ptr<NicDomain> open_verbs_domain(const fi_info&, const Settings&) {
  return nullptr;
}

#endif

}  // namespace netshm::net
