#pragma once

#include "tools/doctor/finding.hpp"

namespace netshm::tool {

/// The rails that an endpoint of the first `net` entry gets. Nothing if FI_NET_RAILS is unset.
Findings examine_rails();

}  // namespace netshm::tool
