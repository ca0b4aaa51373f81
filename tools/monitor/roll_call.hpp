#pragma once

#include <vector>

#include "tools/monitor/roster.hpp"

namespace netshm::tool {

/// Finds the ranks that the launcher has promised, and that have not loaded netshm. A script may
/// launch several times, so the call starts anew when a rank that has ended answers again.
class RollCall {
 public:
  void on_hello(const Process& process);
  /// Some rank has a network peer that is not on the roster. The absent ranks then do run netshm,
  /// and only cannot reach us.
  void on_unknown_peer() { has_unknown_peer_ = true; }

  bool is_complete() const { return present_.size() == count_ || has_unknown_peer_; }

  /// As in "ranks 2-3, 7".
  std::string absent_ranks() const;
  /// Those of the job's hosts on which no rank has answered. It is empty if the list calls a host
  /// that has answered by another name, since nothing can be told from it then.
  std::vector<std::string> absent_hosts(const std::vector<std::string>& hosts) const;

 private:
  size_t count_ = 0;
  std::map<size_t, const Process*> present_;
  bool has_unknown_peer_ = false;
};

}  // namespace netshm::tool
