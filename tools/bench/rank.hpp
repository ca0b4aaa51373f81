// One process of a benchmark, as its workload sees it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tools/bench/channel.hpp"
#include "tools/bench/handoff.hpp"
#include "tools/bench/options.hpp"

namespace netshm::tool {

/// The ranks of a test between two. Any beyond them are idle peers.
inline constexpr size_t kPair = 2;

/// All that a rank needs to know, besides where it is.
struct Assignment {
  /// The contender's settings stay behind: a server takes no environment from the network.
  std::string encode() const;
  static Assignment decode(std::string_view bytes);

  Contender contender;
  Parameters parameters;
  size_t index = 0;
  size_t ranks = 0;
  size_t site = 0;
  bool spans_hosts = false;  // the second site is a server
  // For a Duel, which never has a rank on a server.
  std::vector<Contender> rivals;
  Handoff* handoff = nullptr;
};

class Rank : public Assignment {
 public:
  using Idle = std::function<void()>;

  Rank(Assignment assignment, Sites sites, const Channel& driver)
      : Assignment(std::move(assignment)), sites_(std::move(sites)), driver_(driver) {}

  const Sites& sites() const { return sites_; }
  const std::string& interface() const { return sites_[site].interface; }
  /// Whether the two sites have the same core, so that a rank must not spin.
  bool shares_its_core() const { return !spans_hosts && sites_[0].core == sites_[1].core; }
  /// A copy of this rank that runs another contender.
  Rank as(const Contender& other) const;

  /// Returns what each rank passed. It calls `idle` while it waits, or sleeps if there is none.
  std::vector<std::string> gather(std::string_view mine, const Idle& idle = {}) const;
  std::vector<double> gather(double mine, const Idle& idle = {}) const;
  void barrier(const Idle& idle = {}) const { gather("", idle); }

 private:
  Sites sites_;
  const Channel& driver_;
};

void pin_thread(int core);

/// The whole life of a rank, in a process just forked that has not called libfabric yet.
int rank_main(const Assignment& assignment, const Sites& sites, const Fd& driver);

}  // namespace netshm::tool
