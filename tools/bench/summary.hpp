// From the samples of the rounds to medians, spreads and ratios.
#pragma once

#include <span>

#include "tools/bench/report.hpp"
#include "tools/bench/sample.hpp"

namespace netshm::tool {

/// Adds one round's figures to a result.
void add_round(Result& result, const Sample& sample);

/// Works out the summaries of one point's results, one for each contender.
void summarise(std::span<Result> point);

}  // namespace netshm::tool
