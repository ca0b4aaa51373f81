#pragma once

#include <map>
#include <tuple>

#include "tools/support/fields.hpp"
#include "tools/support/posix.hpp"

namespace netshm::tool {

/// Every endpoint context of every process, at one moment.
struct Survey {
  struct Reading {
    Fields statistics;
    Clock::time_point time;
  };
  using Key = std::tuple<pid_t, std::string, uint64_t>;  // with the address and the context

  /// Of all of the user's processes, if none is `wanted`.
  static Survey take(const std::vector<pid_t>& wanted);

  std::map<Key, Reading> readings;
  std::string remarks;  ///< a line for each process that did not answer
};

std::string command_of(pid_t pid);

}  // namespace netshm::tool
