// How the command fails. Any other std::exception means Exit::kFailure.
#pragma once

#include <stdexcept>

namespace netshm::tool {

enum class Exit {
  kSuccess = 0,
  kFailure = 1,      ///< a run or a check failed
  kUsage = 2,        ///< the command line or an input file is wrong
  kUnavailable = 3,  ///< what was asked for does not exist here
};

struct UsageError : std::runtime_error {
  using runtime_error::runtime_error;
};

struct Unavailable : std::runtime_error {
  using runtime_error::runtime_error;
};

}  // namespace netshm::tool
