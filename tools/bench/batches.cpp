#include "tools/bench/batches.hpp"

#include <algorithm>
#include <numeric>

namespace netshm::tool {
namespace {

constexpr size_t kLongestBatch = 16384;  // keeps StepTimer's stamps in the cache
constexpr Seconds kShortBatch(250e-6);   // a batch grows until it takes this long
constexpr std::chrono::nanoseconds kBriefStep(150);

}  // namespace

Sample BatchWorkload::run(size_t size) {
  if (rank_.index >= kPair) {
    rank_.barrier();
    return {.entry = entry()};
  }
  begin(size);
  take_turn(rank_.parameters.duration / 4);  // the warm-up, whose sample is dropped
  take_sample();
  take_turn(rank_.parameters.duration);
  Sample sample = take_sample();
  rank_.barrier([this] { idle(); });
  return sample;
}

void BatchWorkload::begin(size_t size) {
  prepare(size);
  next_steps_ = 1;
}

void BatchWorkload::warm_up() {
  leads() ? lead_turn({}) : follow();
  forget_turn();
}

std::vector<double> BatchWorkload::take_turn(Seconds duration) {
  leads() ? lead_turn(duration) : follow();
  return take_turn_values();
}

Sample BatchWorkload::take_sample() { return {take_figures(), entry(), take_path()}; }

void BatchWorkload::lead_turn(Seconds duration) {
  const auto end = after(duration);
  for (bool more = true; more;) {
    before_batch();
    tell(next_steps_);
    hear();
    const auto start = Clock::now();
    run_batch(next_steps_);
    const auto now = Clock::now();
    if (now - start < kShortBatch) next_steps_ = std::min(2 * next_steps_, kLongestBatch);
    more = now < end;
  }
  tell(0);  // the turn is over
  hear();
}

void BatchWorkload::follow() {
  for (bool first = true;; first = false) {
    const uint64_t steps = hear();
    if (!first) batch_ended();
    if (steps > 0) before_batch();
    tell(0);
    if (steps == 0) return;
    run_batch(steps);
  }
}

std::vector<Figure> time_figures(const std::vector<double>& times, int legs) {
  if (times.empty()) return {};
  const double mean = std::reduce(times.begin(), times.end()) / static_cast<double>(times.size());
  return {{"median", quantile(times, 0.5) / legs, "ns"},
          {"mean", mean / legs, "ns"},
          {"p99", quantile(times, 0.99) / legs, "ns"}};
}

void StepTimer::keep_intervals(size_t steps_in_each) {
  for (size_t i = 1; i < stamps_.size(); ++i) {
    const std::chrono::duration<double, std::nano> interval = stamps_[i] - stamps_[i - 1];
    nanoseconds_.push_back(interval.count() / static_cast<double>(steps_in_each));
  }
  const size_t steps = (stamps_.size() - 1) * steps_in_each;
  steps_are_brief_ = stamps_.back() - stamps_.front() < kBriefStep * steps;
}

std::vector<double> StepTimer::take_turn_values() {
  const auto turn = std::span(nanoseconds_).subspan(turn_start_);
  turn_start_ = nanoseconds_.size();
  if (turn.empty()) return {};
  const double mean = std::reduce(turn.begin(), turn.end()) / static_cast<double>(turn.size());
  return {quantile({turn.begin(), turn.end()}, 0.5) / legs_, mean / legs_};
}

void StreamMeter::add(size_t operations, Seconds elapsed) {
  latest_.operations += operations;
  latest_.elapsed += elapsed;
}

std::vector<double> StreamMeter::take_turn_values(size_t size) {
  all_.operations += latest_.operations;
  all_.elapsed += latest_.elapsed;
  const std::vector<Figure> figures = figures_of(latest_, size);
  return {figures[0].value, figures[1].value};
}

std::vector<Figure> StreamMeter::figures_of(Sum& sum, size_t size) const {
  const auto [operations, elapsed] = std::exchange(sum, {});
  const double rate = static_cast<double>(operations) / elapsed.count();
  std::vector<Figure> figures{{"rate", rate / 1e6, "M/s"},
                              {"bandwidth", rate * static_cast<double>(size) / 1e9, "GB/s"}};
  if (bandwidth_first_) std::reverse(figures.begin(), figures.end());
  return figures;
}

}  // namespace netshm::tool
