// The results of a benchmark, and the forms in which they are written.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace netshm::tool {

struct Metric {
  std::string name;
  std::string unit;
  std::vector<double> rounds;
  double value = 0;  ///< the median of the rounds
  /// The median, over the rounds, of the first contender's figure divided by this one.
  std::optional<double> ratio;
};

/// One contender in one test, at one size.
struct Result {
  enum class Status { kOk, kUnavailable, kFailed };

  /// "latency" or "write latency": results with the same title can be compared.
  std::string title() const;
  /// "4 KiB", or "-" for a test that has no size.
  std::string size_text() const;
  const Metric* find(const std::string& metric) const;

  std::string test;
  std::string operation;  ///< empty if the test has no choice of them
  size_t size = 0;
  std::string contender;
  std::string entry;
  std::string path;
  Status status = Status::kOk;
  std::string error;
  std::vector<Metric> metrics;  ///< the main one first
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
