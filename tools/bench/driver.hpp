// Runs the contenders through their tests, round by round.
#pragma once

#include "tools/bench/options.hpp"
#include "tools/bench/report.hpp"
#include "tools/support/error.hpp"

namespace netshm::tool {

/// A contender that fails is noted in its results, and the others go on. This process must not
/// have called libfabric, because each forked rank loads providers of its own choice.
Report run_benchmarks(const BenchOptions& options);

/// kFailure if anything failed, and otherwise kUnavailable if a contender gave no figure at all.
Exit verdict(const Report& report);

}  // namespace netshm::tool
