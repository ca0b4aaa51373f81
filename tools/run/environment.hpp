// The variables that make libfabric, and the middleware above it, choose netshm.
#pragma once

#include <set>
#include <string>

#include "tools/run/run.hpp"
#include "tools/support/fabric.hpp"

namespace netshm::tool {

/// Sets them in this process, and returns their names. A middleware's variable that the user has
/// set keeps its value. FI_PROVIDER_PATH must lead to `plugins` already.
std::set<std::string> select_netshm(const RunOptions& options, const Plugins& plugins);

}  // namespace netshm::tool
