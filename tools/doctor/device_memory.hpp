#pragma once

#include "tools/doctor/finding.hpp"

namespace netshm::tool {

/// Whether there is a GPU, and if so whether its memory crosses both paths. It forks.
Findings examine_device_memory();

}  // namespace netshm::tool
