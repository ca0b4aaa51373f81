#include "tools/bench/summary.hpp"

#include <algorithm>

#include "tools/bench/handoff.hpp"

namespace netshm::tool {
namespace {

Spread quartiles(const std::vector<double>& values) {
  return {quantile(values, 0.25), quantile(values, 0.75)};
}

/// `firsts` holds the first contender's figure for each of `values`, or nothing.
Summary summary_of(const std::vector<double>& values, const std::vector<double>& firsts) {
  Summary summary{quantile(values, 0.5), quartiles(values)};
  std::vector<double> ratios;
  for (size_t i = 0; i < std::min(firsts.size(), values.size()); ++i) {
    if (values[i] != 0) ratios.push_back(firsts[i] / values[i]);
  }
  if (ratios.empty()) return summary;
  summary.ratio = quantile(ratios, 0.5);
  summary.ratio_spread = quartiles(ratios);
  return summary;
}

/// One member of each turn that was taken at that distance.
std::vector<double> at_distance(const Metric& metric, bool near, double TurnValue::*member) {
  std::vector<double> values;
  for (const TurnValue& turn : metric.turns) {
    if (is_near(turn.handoff) == near) values.push_back(turn.*member);
  }
  return values;
}

std::optional<TurnSummary> summary_of_turns(const Metric& metric, bool near, const Metric* first,
                                            bool paired) {
  const auto values = at_distance(metric, near, &TurnValue::value);
  if (values.empty()) return {};
  const auto firsts = first ? at_distance(*first, near, &TurnValue::value) : std::vector<double>();
  TurnSummary summary{summary_of(values, paired ? firsts : std::vector<double>()), values.size(),
                      quantile(at_distance(metric, near, &TurnValue::handoff), 0.5)};
  if (!paired && !firsts.empty() && summary.value != 0) {
    summary.ratio = quantile(firsts, 0.5) / summary.value;
  }
  return summary;
}

}  // namespace

void add_round(Result& result, const Sample& sample) {
  result.entry = sample.entry;
  result.path = sample.path;
  for (size_t i = 0; i < sample.figures.size(); ++i) {
    const Figure& figure = sample.figures[i];
    auto metric = std::ranges::find(result.metrics, figure.name, &Metric::name);
    if (metric == result.metrics.end()) {
      metric = result.metrics.insert(metric, {{}, figure.name, figure.unit});
    }
    metric->rounds.push_back(figure.value);
    for (const Turn& turn : sample.turns) {
      if (i < turn.values.size()) metric->turns.push_back({turn.handoff, turn.values[i]});
    }
  }
}

bool lacks_near_or_far(const Result& result) {
  constexpr size_t kEnoughTurns = 10;
  if (result.metrics.empty()) return false;
  const Metric& main = result.metrics.front();
  const size_t near = at_distance(main, true, &TurnValue::value).size();
  return !main.turns.empty() && std::min(near, main.turns.size() - near) < kEnoughTurns;
}

void summarise(std::span<Result> point) {
  for (Result& result : point) {
    for (Metric& metric : result.metrics) {
      const Metric* first = point[0].find(metric);
      if (first == &metric) first = nullptr;
      static_cast<Summary&>(metric) =
          summary_of(metric.rounds, first ? first->rounds : std::vector<double>());
      metric.near = summary_of_turns(metric, true, first, result.with_first);
      metric.far = summary_of_turns(metric, false, first, result.with_first);
    }
  }
}

}  // namespace netshm::tool
