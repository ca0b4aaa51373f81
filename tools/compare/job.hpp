// One run of a user's job, and what its output tells.
#pragma once

#include <map>
#include <optional>
#include <regex>

#include "tools/monitor/monitor.hpp"

namespace netshm::tool {

/// A command, and the whole of its environment.
struct Launch {
  /// With this process's environment as it is now.
  explicit Launch(Command words);
  /// Makes that environment this process's.
  void adopt_variables() const;

  Command command;
  std::map<std::string, std::string> variables;
};

struct JobResult {
  Seconds time{};
  std::optional<double> figure;
  Totals totals;
  size_t unheard = 0;  ///< ranks whose bytes are not in the totals
  bool used_netshm = false;
};

/// The `figure` is the first group of the pattern's last match, or without a group all of that
/// match. If stdin is a file, each run reads all of it. Throws, with the end of the job's output,
/// if the job fails or gives no figure. The monitor must have begun.
JobResult run_job(const Launch& launch, Monitor& monitor, const std::optional<std::regex>& figure,
                  Seconds timeout);

}  // namespace netshm::tool
