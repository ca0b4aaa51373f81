// `netshm top` and `netshm dump`.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "tools/support/error.hpp"

namespace netshm::tool {

struct TopOptions {
  std::vector<pid_t> pids;  ///< empty for all
  double interval = 1;
  size_t screens = 0;  ///< 0 for no end
  bool totals = false;
  std::string format = "table";
};

/// kUnavailable if the last screen had no endpoint to show.
Exit top(const TopOptions& options);
Exit dump(pid_t pid);

}  // namespace netshm::tool
