// `netshm compare`: a user's own job, with netshm and without, in alternation.
#pragma once

#include "tools/run/run.hpp"

namespace netshm::tool {

struct CompareOptions {
  RunOptions job;
  std::vector<std::string> settings_without;  ///< NAME=VALUE, for the runs without netshm
  std::string figure;                         ///< a pattern; empty for none
  int rounds = 5;
  double timeout = 86400;  ///< seconds for one run
  std::string format = "table";
  bool quiet = false;
};

Exit compare(const CompareOptions& options);

}  // namespace netshm::tool
