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

/// The composite under another name, from a folder of its own.
struct Alias {
  const char* provider;
  const char* entry;
  bool echoes_protocol = false;  // a client with a table of names has each one's protocol in it
};
inline constexpr Alias kNetshm{"netshm", "netshm"};
inline constexpr Alias kTcp{"tcp", "tcp", true};
/// Before 1.18 tcp had no FI_EP_RDM of its own, so such tables have this name for it too.
inline constexpr Alias kTcpUnderRxm{"ofi_rxm", "tcp;ofi_rxm", true};

int alias_entries(const Alias& alias, const Query& query, fi_info** out);

int open_fabric(const fi_fabric_attr& attr, fid_fabric** out, void* context);

}  // namespace netshm::plugin
