// The second site of a benchmark between two hosts.
#pragma once

#include <string>

#include "tools/bench/options.hpp"

namespace netshm::tool {

/// Starts a rank for each connection to `address`, until a signal ends the process.
[[noreturn]] void serve_ranks(const std::string& address, const Sites& sites);

}  // namespace netshm::tool
