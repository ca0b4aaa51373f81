// Contenders that have one team of ranks between them, through all rounds of one benchmark.
#pragma once

#include <exception>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "tools/bench/report.hpp"
#include "tools/bench/team.hpp"

namespace netshm::tool {

/// Contenders are known by their index in the options, which is also that of their result.
class Entrants {
 public:
  Entrants(const Parameters& parameters, const BenchOptions& options)
      : parameters_(parameters), options_(options) {}

  /// Takes the contender in, if it can share processes with all who are here.
  bool admit(size_t contender);
  /// Adds a round to the result of each that has not failed at this point.
  void run_round(std::span<Result> point);
  /// The next round starts with new ranks.
  void dismiss() { team_.reset(); }

 private:
  using Members = std::vector<size_t>;

  std::vector<Sample> run(const Members& members, size_t size);
  void start_team(const Members& members);
  /// Runs each suspect alone, and marks those that fail. Returns whether any did.
  bool find_culprits(const Members& suspects, std::span<Result> point);
  /// Runs the command of an "exec:" contender.
  Sample ask(const std::string& command, size_t size) const;

  const Parameters& parameters_;
  const BenchOptions& options_;
  Members members_;
  Members in_team_;
  std::optional<Team> team_;
  std::map<size_t, std::exception_ptr> cannot_start_;
};

}  // namespace netshm::tool
