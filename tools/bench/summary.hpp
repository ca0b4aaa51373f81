// From the samples of the rounds to medians, spreads and ratios.
#pragma once

#include <span>

#include "tools/bench/report.hpp"
#include "tools/bench/sample.hpp"

namespace netshm::tool {

/// Adds one round's figures to a result.
void add_round(Result& result, const Sample& sample);

/// Whether the result has turns, but too few of them on near cores or on far ones.
bool lacks_near_or_far(const Result& result);

/// Works out the summaries of one point's results, one for each contender.
void summarise(std::span<Result> point);

}  // namespace netshm::tool
