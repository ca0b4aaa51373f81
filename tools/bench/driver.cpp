#include "tools/bench/driver.hpp"

#include <fmt/format.h>
#include <rdma/fabric.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <list>
#include <map>

#include "tools/bench/entrants.hpp"
#include "tools/bench/summary.hpp"
#include "tools/bench/workload.hpp"
#include "tools/support/fabric.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

/// One test with one operation, over its sizes.
struct Benchmark {
  const Test& test;
  Parameters parameters;
  std::vector<size_t> sizes;
};

std::vector<size_t> sizes_for(const Test& test, Operation operation, const BenchOptions& options) {
  if (test.sizes.empty()) return {0};
  std::vector<size_t> sizes = options.sizes.empty() ? test.sizes : options.sizes;
  if (operation == Operation::kFetchAdd) {
    std::erase_if(sizes, [](size_t size) { return size == 0 || size % sizeof(uint64_t) != 0; });
    if (sizes.empty()) throw UsageError("fetch-add needs a size that is a multiple of 8");
  }
  return sizes;
}

std::vector<Benchmark> plan(const BenchOptions& options) {
  std::vector<Benchmark> benchmarks;
  for (const std::string& name : options.tests) {
    const Test& test = find_test(name);
    const bool transfers = test.kind == Test::Kind::kTransfer;
    if (options.parameters.verify && !transfers) {
      throw UsageError(fmt::format("the test '{}' cannot --verify", name));
    }
    for (const Operation operation : transfers&& test.takes_any_operation
                                         ? options.operations
                                         : std::vector{Operation::kTagged}) {
      Benchmark benchmark{test, options.parameters, sizes_for(test, operation, options)};
      benchmark.parameters.test = name;
      benchmark.parameters.operation = operation;
      benchmark.parameters.max_size =
          *std::max_element(benchmark.sizes.begin(), benchmark.sizes.end());
      if (benchmark.parameters.count == 0) benchmark.parameters.count = test.count;
      for (const Contender& contender : options.contenders) {
        place_ranks(contender, benchmark.parameters);  // refuses now what would fail later
      }
      benchmarks.push_back(std::move(benchmark));
    }
  }
  return benchmarks;
}

/// Tells how far a run is, once it has turned out to be long. A terminal gets a single line.
class Progress {
 public:
  Progress(size_t points, bool wanted) : points_(points), wanted_(wanted) {}
  ~Progress() {
    if (wanted_ && terminal_) fputs("\r\033[K", stderr);
  }

  void starting(const Result& point) {
    ++started_;
    if (!wanted_ || Clock::now() < next_line_) return;
    fmt::print(stderr, "{}[{}/{}] {}, {}{}", terminal_ ? "\r\033[K" : "", started_, points_,
               point.title(), format_size(point.size), terminal_ ? "" : "\n");
    next_line_ = after(Seconds(terminal_ ? 0 : 2));
  }

 private:
  size_t points_;
  bool wanted_;
  bool terminal_ = isatty(STDERR_FILENO);
  size_t started_ = 0;
  Clock::time_point next_line_ = after(Seconds(1));
};

int rounds_of(const Benchmark& benchmark, const BenchOptions& options) {
  return benchmark.test.kind == Test::Kind::kOnce ? 1 : options.rounds;
}

std::list<Entrants> group_contenders(const Benchmark& benchmark, const BenchOptions& options) {
  std::list<Entrants> groups;
  for (size_t contender = 0; contender < options.contenders.size(); ++contender) {
    const auto admits = [&](Entrants& group) { return group.admit(contender); };
    if (std::any_of(groups.begin(), groups.end(), admits)) continue;
    groups.emplace_back(benchmark.parameters, options).admit(contender);
  }
  return groups;
}

void run_benchmark(const Benchmark& benchmark, const BenchOptions& options, Progress& progress,
                   std::vector<Result>& results) {
  const bool transfers = benchmark.test.kind == Test::Kind::kTransfer;
  std::vector<std::vector<Result>> points;
  for (const size_t size : benchmark.sizes) {
    auto& point = points.emplace_back();
    for (const Contender& contender : options.contenders) {
      point.push_back({benchmark.parameters.test,
                       transfers ? name_of(benchmark.parameters.operation) : "", size,
                       contender.label});
    }
  }
  std::list<Entrants> groups = group_contenders(benchmark, options);
  const auto run_round = [&](std::vector<Result>& point) {
    for (Entrants& group : groups) {
      group.run_round(point);
      if (benchmark.test.kind == Test::Kind::kOnce) group.dismiss();
    }
  };
  // A round goes through all sizes, so that each of them meets the machine at several moments.
  for (int round = 0; round < rounds_of(benchmark, options); ++round) {
    for (auto& point : points) {
      progress.starting(point[0]);
      run_round(point);
    }
  }
  const auto is_incomplete = [](const auto& point) { return lacks_near_or_far(point[0]); };
  const auto deadline = after(options.extension);
  while (Clock::now() < deadline && std::ranges::any_of(points, is_incomplete)) {
    std::ranges::for_each(points, run_round);
  }
  for (auto& point : points) {
    summarise(point);
    results.insert(results.end(), point.begin(), point.end());
  }
}

Report describe_machine() {
  Report report{.libfabric = format_version(fi_version())};
  std::array<char, 32> date{};
  const time_t now = time(nullptr);
  strftime(date.data(), date.size(), "%FT%TZ", gmtime(&now));
  report.date = date.data();
  utsname system{};
  uname(&system);
  report.kernel = system.release;
  report.processor = system.machine;
  for (const std::string& line : split(read_if_present("/proc/cpuinfo"), '\n')) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) {
      report.processor = line.substr(colon + 2);
    }
  }
  return report;
}

}  // namespace

Report run_benchmarks(const BenchOptions& options) {
  const std::vector<Benchmark> benchmarks = plan(options);
  size_t points = 0;
  for (const Benchmark& benchmark : benchmarks) {
    points += benchmark.sizes.size() * rounds_of(benchmark, options);
  }

  Report report = describe_machine();
  report.verified = options.parameters.verify;
  Progress progress(points, options.progress);
  for (const Benchmark& benchmark : benchmarks) {
    run_benchmark(benchmark, options, progress, report.results);
  }
  return report;
}

Exit verdict(const Report& report) {
  std::map<std::string, bool> measured;
  for (const Result& result : report.results) {
    if (result.status == Result::Status::kFailed) return Exit::kFailure;
    measured[result.contender] |= result.status == Result::Status::kOk;
  }
  const auto ran = [](const auto& contender) { return contender.second; };
  return std::all_of(measured.begin(), measured.end(), ran) ? Exit::kSuccess : Exit::kUnavailable;
}

}  // namespace netshm::tool
