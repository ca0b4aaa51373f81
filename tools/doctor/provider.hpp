// Checks of libfabric, the plugins and their settings.
#pragma once

#include <string>

#include "tools/doctor/finding.hpp"

namespace netshm::tool {

/// Judges the environment as other programs meet it, and then makes it lead to netshm. Call this
/// before libfabric. `folder` becomes that of the plugins, or empty.
Findings examine_environment(std::string& folder);

/// Sends verified messages within this host from forked processes. Call this before libfabric too.
Findings examine_traffic();
/// The same for these contenders of `netshm bench`.
Findings examine_traffic(const std::vector<std::string>& contenders);

/// Whether libfabric has loaded the plugins, and if not, why.
Finding examine_loading(const std::string& folder);

/// Whether each FI_NET_* and FI_SHM_* variable is ours. Call this before libfabric too.
Findings examine_settings();

/// Which interface programs take, or which setting leaves them none.
Finding examine_net_entry();

/// The table of entries, and how their inject sizes came about.
std::string describe_entries();

}  // namespace netshm::tool
