// The entries, and the one place that knows both providers.
//
// libfabric appends a provider's name to the prov_name that it returns, and sends fi_fabric to the
// last name. So `net;shm` comes from the provider "shm", with the prov_name "net".
#pragma once

#include "peer_api/entry.hpp"

namespace netshm::plugin {

/// fi_getinfo of the provider "net", and of "shm".
int net_entries(const Query& query, fi_info** out);
int shm_entries(const Query& query, fi_info** out);

/// The entry `net;shm` under another name. Its plugin is in a folder of its own.
struct Alias {
  const char* provider;
  const char* entry;
  bool echoes_protocol = false;  // for clients whose table of providers also fixes a protocol
};
inline constexpr Alias kNetshm{"netshm", "netshm"};
inline constexpr Alias kTcp{"tcp", "tcp", true};
/// Before libfabric 1.18 tcp had no FI_EP_RDM of its own, so clients know it by this name too.
inline constexpr Alias kTcpUnderRxm{"ofi_rxm", "tcp;ofi_rxm", true};

int alias_entries(const Alias& alias, const Query& query, fi_info** out);

int open_fabric(const fi_fabric_attr& attr, fid_fabric** out, void* context);

}  // namespace netshm::plugin
