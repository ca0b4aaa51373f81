// Whether fi_getinfo may grant FI_HMEM. The capability names no vendor, and middleware that is
// granted it stops copying device buffers to the host itself. So we grant it only if we can copy
// all device memory that the process may pass us.
#pragma once

#include <optional>
#include <string>

namespace netshm::hmem {

/// A reason to fear device memory that we cannot copy, if there is one. It loads the CUDA driver.
std::optional<std::string> obstacle();

/// Whether a query without hints shows FI_HMEM. It does only if the process has loaded the CUDA
/// driver already, so that programs without a GPU neither load it nor pay for the capability.
bool is_offered_unasked();

}  // namespace netshm::hmem
