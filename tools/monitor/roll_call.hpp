#pragma once

#include <vector>

#include "tools/monitor/roster.hpp"

namespace netshm::tool {

/// Finds the ranks of a launch that have not loaded netshm. A script may launch several times, so
/// when a rank that has ended answers again, all that have ended are forgotten.
class RollCall {
 public:
  explicit RollCall(size_t ranks) : count_(ranks) {}

  /// The process is one of so many ranks.
  void on_hello(const Process& process);

  bool is_complete() const { return present_.size() == count_; }
  const std::map<size_t, const Process*>& present() const { return present_; }

  /// As in "ranks 2-3, 7".
  std::string absent_ranks() const;
  /// Those of the job's hosts on which no rank has answered. It is empty if the list calls a host
  /// that has answered by another name, since nothing can be told from it then.
  std::vector<std::string> absent_hosts(const std::vector<std::string>& hosts) const;

 private:
  size_t count_;
  std::map<size_t, const Process*> present_;
};

}  // namespace netshm::tool
