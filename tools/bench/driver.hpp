// Runs the contenders turn by turn, and pairs their figures.
#pragma once

#include <vector>

#include "tools/bench/options.hpp"
#include "tools/bench/report.hpp"
#include "tools/bench/sample.hpp"
#include "tools/support/error.hpp"

namespace netshm::tool {

/// A contender that fails is noted in its results, and the others go on. This process must not
/// have called libfabric, because each forked rank loads providers of its own choice.
Report run_benchmarks(const BenchOptions& options);

/// Adds one round's figures to a result.
void add_round(Result& result, const Sample& sample);

/// Works out the medians and the ratios of one point's results, one for each contender.
void summarise(std::span<Result> point);

/// kFailure if anything failed, and otherwise kUnavailable if a contender gave no figure at all.
Exit verdict(const Report& report);

}  // namespace netshm::tool
