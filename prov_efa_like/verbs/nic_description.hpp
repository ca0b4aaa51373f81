#pragma once

#include "prov_efa_like/verbs/ports.hpp"

namespace netshm::net::verbs {

/// The `nic` of an fi_info. fi_freeinfo closes it, and fi_dupinfo copies it with FI_DUP.
fid_nic* describe_nic(const Port& port);

}  // namespace netshm::net::verbs
