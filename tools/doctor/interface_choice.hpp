#pragma once

#include <string>
#include <vector>

#include "tools/support/fabric.hpp"

namespace netshm::tool {

/// Which of these entries of `net` a program takes, and why that comes before the next interface.
std::string explain_choice(const std::vector<Info>& entries);

}  // namespace netshm::tool
