#include "tools/bench/driver.hpp"

#include <fmt/format.h>
#include <rdma/fabric.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <list>
#include <map>

#include "tools/bench/team.hpp"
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
    for (const Operation operation :
         transfers ? options.operations : std::vector{Operation::kTagged}) {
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

const char* name_of(Operation operation) { return kOperationNames[static_cast<size_t>(operation)]; }

/// A contender in one benchmark.
class Entrant {
 public:
  Entrant(const Contender& contender, const Parameters& parameters, const BenchOptions& options)
      : contender_(contender), parameters_(parameters), options_(options) {}

  void take_turn(Result& result) {
    if (result.status != Result::Status::kOk) return;
    try {
      add_round(result, contender_.command.empty() ? team().run(result.size) : ask(result.size));
    } catch (const std::exception& error) {
      dismiss();
      const bool unavailable = dynamic_cast<const Unavailable*>(&error);
      result.status = unavailable ? Result::Status::kUnavailable : Result::Status::kFailed;
      result.error = error.what();
      result.metrics.clear();
    }
  }

  /// The next turn starts with new ranks.
  void dismiss() { team_.reset(); }

 private:
  Team& team() {
    if (cannot_start_) std::rethrow_exception(cannot_start_);
    try {
      return team_ ? *team_ : team_.emplace(contender_, parameters_, options_);
    } catch (const std::exception&) {
      cannot_start_ = std::current_exception();
      throw;
    }
  }

  /// Runs the command of an "exec:" contender.
  Sample ask(size_t size) const {
    auto ends = socket_pair();
    Child child([&]() -> int {
      dup2(ends.second.get(), STDOUT_FILENO);
      execute({"/bin/sh", "-c",
               fmt::format("exec {} {} {} {} {:f}", contender_.command, parameters_.test,
                           name_of(parameters_.operation), size, parameters_.duration.count())});
    });
    ends.second = Fd();
    const auto deadline = after(options_.timeout + parameters_.duration);
    const std::string output = ends.first.read_to_end(deadline);
    if (!child.wait(deadline)) throw std::runtime_error("the command did not end in time");
    const int code = child.exit_code();
    if (code == static_cast<int>(Exit::kUnavailable)) throw Unavailable("it has no such test");
    if (code != 0) throw std::runtime_error(fmt::format("the command ended with {}", code));
    return Sample::parse(output);
  }

  const Contender& contender_;
  const Parameters& parameters_;
  const BenchOptions& options_;
  std::optional<Team> team_;
  std::exception_ptr cannot_start_;
};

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

void run_benchmark(const Benchmark& benchmark, const BenchOptions& options, Progress& progress,
                   std::vector<Result>& results) {
  const Test& test = benchmark.test;
  std::list<Entrant> entrants;
  for (const Contender& contender : options.contenders) {
    entrants.emplace_back(contender, benchmark.parameters, options);
  }
  for (const size_t size : benchmark.sizes) {
    std::vector<Result> point;
    for (const Contender& contender : options.contenders) {
      point.push_back(
          {benchmark.parameters.test,
           test.kind == Test::Kind::kTransfer ? name_of(benchmark.parameters.operation) : "", size,
           contender.label});
    }
    progress.starting(point[0]);
    for (int round = 0; round < (test.kind == Test::Kind::kOnce ? 1 : options.rounds); ++round) {
      auto result = point.begin();
      for (Entrant& entrant : entrants) entrant.take_turn(*result++);
    }
    if (test.kind == Test::Kind::kOnce) {
      for (Entrant& entrant : entrants) entrant.dismiss();
    }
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
  for (const Benchmark& benchmark : benchmarks) points += benchmark.sizes.size();

  Report report = describe_machine();
  report.verified = options.parameters.verify;
  Progress progress(points, options.progress);
  for (const Benchmark& benchmark : benchmarks) {
    run_benchmark(benchmark, options, progress, report.results);
  }
  return report;
}

void add_round(Result& result, const Sample& sample) {
  result.entry = sample.entry;
  result.path = sample.path;
  for (const Figure& figure : sample.figures) {
    auto metric = std::find_if(result.metrics.begin(), result.metrics.end(),
                               [&](const Metric& each) { return each.name == figure.name; });
    if (metric == result.metrics.end())
      metric = result.metrics.insert(metric, {figure.name, figure.unit});
    metric->rounds.push_back(figure.value);
  }
}

void summarise(std::span<Result> point) {
  for (Result& result : point) {
    for (Metric& metric : result.metrics) {
      metric.value = quantile(metric.rounds, 0.5);
      const Metric* first = point[0].find(metric.name);
      if (!first || first == &metric || first->unit != metric.unit) continue;
      std::vector<double> ratios;
      for (size_t i = 0; i < std::min(first->rounds.size(), metric.rounds.size()); ++i) {
        if (metric.rounds[i] != 0) ratios.push_back(first->rounds[i] / metric.rounds[i]);
      }
      if (!ratios.empty()) metric.ratio = quantile(ratios, 0.5);
    }
  }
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
