// The three entries, and the one place that knows both providers.
//
// libfabric appends a provider's name to the prov_name that it returns, and sends fi_fabric to the
// last name. So `net;shm` comes from the provider "shm", with the prov_name "net".
#pragma once

#include "core/hints.hpp"

namespace netshm::plugin {

/// fi_getinfo of the provider "net", and of "shm".
int net_entries(const Query& query, fi_info** out);
int shm_entries(const Query& query, fi_info** out);

int open_fabric(const fi_fabric_attr& attr, fid_fabric** out, void* context);

}  // namespace netshm::plugin
