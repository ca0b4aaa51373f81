// `netshm doctor`.
#pragma once

#include <string>

#include "tools/support/error.hpp"

namespace netshm::tool {

/// Examines the set-up, or how well it suits that client if one is named. Warnings do not fail.
Exit doctor(const std::string& client);

}  // namespace netshm::tool
