// Whether fi_getinfo may grant FI_HMEM. The capability names no vendor, and middleware that gets it
// stops staging for good. So it is granted only if we can copy whatever the process may pass us.
#pragma once

#include <optional>
#include <string>

namespace netshm::hmem {

/// Why the process's device memory may be of a kind that we cannot copy ourselves; nothing if we
/// can. It loads the CUDA driver.
std::optional<std::string> obstacle();

/// Whether a query without hints shows FI_HMEM. That takes a process that has loaded the driver,
/// so that programs without a GPU neither load it nor pay for the capability.
bool is_offered_unasked();

}  // namespace netshm::hmem
