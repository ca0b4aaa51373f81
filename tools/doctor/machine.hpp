// Checks of the kernel and the hardware. None needs libfabric, and none sends a packet.
#pragma once

#include "tools/doctor/finding.hpp"

namespace netshm::tool {

Findings examine_machine();

}  // namespace netshm::tool
