// `netshm run`: any program, with the environment that selects netshm.
#pragma once

#include <string>
#include <vector>

#include "tools/support/error.hpp"

namespace netshm::tool {

struct RunOptions {
  std::vector<std::string> command;
  std::string name = "net";  ///< the provider of one of kAllPlugins
  bool all = false;
  bool no_shm = false;
  bool strict = false;
  bool verbose = false;
  bool report = false;
  std::string json_file;
};

/// The one that the job is given. Throws Unavailable if there is none.
std::string folder_of_plugins(const RunOptions& options);

/// Sets this process's environment, for this host and for the others, and returns the command that
/// runs the job on netshm.
std::vector<std::string> prepare_launch(const RunOptions& options);

/// Returns the program's own exit code, whatever its value.
Exit run(const RunOptions& options);

}  // namespace netshm::tool
