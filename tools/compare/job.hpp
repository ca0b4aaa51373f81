// One run of a user's job, and what its output tells.
#pragma once

#include <map>
#include <optional>
#include <regex>

#include "tools/run/command_line.hpp"
#include "tools/support/posix.hpp"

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

/// The sums of the statistics that the job's endpoints have logged.
struct Traffic {
  size_t endpoints = 0;
  uint64_t operations = 0;
  uint64_t net_bytes = 0;
  uint64_t shm_bytes = 0;
};

struct JobResult {
  Seconds time{};
  std::optional<double> figure;
  Traffic traffic;
};

/// Has netshm's endpoints log their statistics, in this process's environment. Launchers bring the
/// log from every host, so the hosts need no shared file system.
void ask_for_statistics();

/// The `figure` is the first group of the pattern's last match, or without a group all of that
/// match. If stdin is a file, each run reads all of it. Throws, with the end of the job's output,
/// if the job fails or gives no figure.
JobResult run_job(const Launch& launch, const std::optional<std::regex>& figure, Seconds timeout);

}  // namespace netshm::tool
