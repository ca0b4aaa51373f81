// The results of a benchmark, and the forms in which they are written.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace netshm::tool {

/// The lower and the upper quartile.
using Spread = std::array<double, 2>;

/// Sums up one figure over rounds, or over turns.
struct Summary {
  double value = 0;  ///< their median
  std::optional<Spread> spread;
  /// The median ratio of the first contender's figure to this one's, in the same round or turn.
  std::optional<double> ratio;
  std::optional<Spread> ratio_spread;
};

/// Sums up the turns on near cores, or those on far cores; see is_near().
/// For a contender in other processes than the first, the ratio is that of the two medians.
struct TurnSummary : Summary {
  size_t turns = 0;
  double handoff = 0;  ///< nanoseconds for a cache line, one way
};

struct TurnValue {
  double handoff;
  double value;
};

struct Metric : Summary {
  std::string name;
  std::string unit;
  std::vector<double> rounds;
  std::vector<TurnValue> turns;  ///< they are summarised, and not stored
  std::optional<TurnSummary> near;
  std::optional<TurnSummary> far;
};

/// One contender in one test, at one size.
struct Result {
  enum class Status { kOk, kUnavailable, kFailed };

  /// "latency" or "write latency": results with the same title can be compared.
  std::string title() const;
  /// "4 KiB", or "-" for a test that has no size.
  std::string size_text() const;
  /// Its metric of the same name and unit, or null.
  const Metric* find(const Metric& like) const;
  bool has_turns() const { return !metrics.empty() && (metrics[0].near || metrics[0].far); }

  std::string test;
  std::string operation;  ///< empty if the test has no choice of them
  size_t size = 0;
  std::string contender;
  std::string entry;
  std::string path;
  Status status = Status::kOk;
  std::string error;
  std::vector<Metric> metrics;  ///< the main one first
  bool with_first = false;      ///< it ran in the processes of the first contender
};

struct Report {
  std::string date;
  std::string processor;
  std::string kernel;
  std::string libfabric;
  bool verified = false;
  std::vector<Result> results;
};

const char* status_name(Result::Status status);

/// The results in runs that have the same title.
std::vector<std::span<const Result>> by_title(const Report& report);

std::string to_table(const Report& report);
std::string to_csv(const Report& report);
std::string to_json(const Report& report);
std::string to_svg(const Report& report);

/// Reads what to_json wrote. Throws UsageError.
Report from_json(const std::string& text);

}  // namespace netshm::tool
