#include "tools/compare/compare.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "tools/bench/sample.hpp"
#include "tools/compare/job.hpp"
#include "tools/run/forwarding.hpp"
#include "tools/support/fabric.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

/// One quantity of every round, with netshm and without.
struct Series {
  void add(double with_netshm, double without_netshm) {
    with.push_back(with_netshm);
    without.push_back(without_netshm);
    ratios.push_back(with_netshm / without_netshm);
  }

  std::vector<double> with, without, ratios;
};

struct Comparison {
  Series time;
  Series figure;  ///< empty without a pattern
  Totals totals;  ///< of the last run with netshm
};

/// The job in the user's environment, less what leads to netshm, and with the `settings`.
Launch without_netshm(Command command, const std::vector<std::string>& settings) {
  const Launch original({});
  std::vector<std::string> folders = split(environment("FI_PROVIDER_PATH"), ':');
  std::erase_if(folders, [](const std::string& folder) {
    return std::ranges::any_of(kAllPlugins,
                               [&](auto& each) { return holds_plugins(folder, each); });
  });
  setenv("FI_PROVIDER_PATH", fmt::to_string(fmt::join(folders, ":")).c_str(), 1);
  if (folders.empty()) unsetenv("FI_PROVIDER_PATH");
  if (environment("FI_PROVIDER").starts_with("net")) unsetenv("FI_PROVIDER");

  std::set<std::string> names;
  for (const std::string& setting : settings) {
    const size_t equals = setting.find('=');
    if (equals == 0 || equals == std::string::npos)
      throw UsageError(fmt::format("--without takes NAME=VALUE, not '{}'", setting));
    const std::string name = setting.substr(0, equals);
    setenv(name.c_str(), &setting[equals + 1], 1);
    names.insert(name);
  }
  for (const std::string& name : variables_starting_with("FI_")) names.insert(name);
  forward_variables(names, command);
  Launch launch(command);
  original.adopt_variables();
  return launch;
}

std::optional<std::regex> compile(const std::string& pattern) {
  try {
    return pattern.empty() ? std::nullopt : std::optional(std::regex(pattern));
  } catch (const std::regex_error& error) {
    throw UsageError(fmt::format("--figure '{}' is no pattern: {}", pattern, error.what()));
  }
}

/// An MPI that cannot use a provider quietly takes another, so the two runs may well be the same.
void check_carrier(const JobResult& result, bool uses_netshm) {
  if (!uses_netshm && result.used_netshm) {
    throw std::runtime_error("the job used netshm all the same; does it set FI_PROVIDER_PATH?");
  }
  if (uses_netshm && result.totals.contexts == 0) {
    throw Unavailable(
        "no netshm endpoint gave its statistics: the job did not use netshm, or its processes were "
        "killed or could not reach this host; try `netshm run --report`");
  }
  if (uses_netshm && result.totals.messages() == 0) {
    throw Unavailable("the job opened netshm, but sent nothing over it; on one host, try --all");
  }
}

Comparison measure(const CompareOptions& options) {
  const std::optional<std::regex> figure = compile(options.figure);
  Monitor monitor;
  if (!monitor.is_on()) throw UsageError("compare hears nothing with FI_NET_MONITOR=no");
  const Launch plain = without_netshm(options.job.command, options.settings_without);
  const Launch ours(prepare_launch(options.job));

  const auto run_once = [&](int round, bool uses_netshm) {
    const auto name = fmt::format("round {}, {} netshm", round, uses_netshm ? "with" : "without");
    try {
      monitor.begin(options.job.command, folder_of_plugins(options.job));
      const JobResult result =
          run_job(uses_netshm ? ours : plain, monitor, figure, Seconds(options.timeout));
      check_carrier(result, uses_netshm);
      if (!options.quiet) fmt::print(stderr, "{}: {:.3f} s\n", name, result.time.count());
      return result;
    } catch (const Unavailable&) {
      throw;
    } catch (const UsageError&) {
      throw;
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(name + ": " + error.what());
    }
  };
  Comparison comparison;
  for (int round = 1; round <= options.rounds; ++round) {
    // Each goes first in turn, so that neither gains from warm caches or from a drift.
    const bool ours_first = round % 2 == 1;
    JobResult with = run_once(round, ours_first);
    JobResult without = run_once(round, !ours_first);
    if (!ours_first) std::swap(with, without);
    comparison.time.add(with.time.count(), without.time.count());
    if (with.figure && without.figure) comparison.figure.add(*with.figure, *without.figure);
    comparison.totals = with.totals;
    if (round == options.rounds && with.unheard > 0)
      fmt::print(stderr, "netshm: {} ranks gave no statistics, so their bytes are not counted\n",
                 with.unheard);
  }
  return comparison;
}

std::string as_table(const Comparison& comparison) {
  const auto cell = [](const std::vector<double>& values) {
    const auto at = [&](double share) { return format_figure(quantile(values, share)); };
    return values.size() == 1 ? at(0.5) : fmt::format("{} ({} to {})", at(0.5), at(0.25), at(0.75));
  };
  Table table;
  table.add_column("");
  for (const char* title : {"with netshm", "without", "with/without"})
    table.add_column(title, Table::Align::kRight);
  for (const auto& [name, series] :
       {std::pair{"seconds", &comparison.time}, {"figure", &comparison.figure}}) {
    if (series->ratios.empty()) continue;
    table.add_row({name, cell(series->with), cell(series->without), cell(series->ratios)});
  }
  return table.str() +
         fmt::format(
             "\nMedians and quartiles of {} rounds. In one run, netshm carried {} over the "
             "NIC and {} over shared memory.\n",
             comparison.time.ratios.size(), format_size(comparison.totals.net.bytes),
             format_size(comparison.totals.shm.bytes));
}

std::string as_json(const Comparison& comparison) {
  using Json = nlohmann::ordered_json;
  const auto summary = [](const std::vector<double>& values) {
    return Json{{"value", quantile(values, 0.5)},
                {"spread", {quantile(values, 0.25), quantile(values, 0.75)}},
                {"rounds", values}};
  };
  const auto of = [&](const Series& series) {
    if (series.ratios.empty()) return Json();
    return Json{{"with", summary(series.with)},
                {"without", summary(series.without)},
                {"ratio", summary(series.ratios)}};
  };
  const Json report{{"format", "netshm-compare"},
                    {"version", 1},
                    {"seconds", of(comparison.time)},
                    {"figure", of(comparison.figure)},
                    {"net_bytes", comparison.totals.net.bytes},
                    {"shm_bytes", comparison.totals.shm.bytes}};
  return report.dump(1) + '\n';
}

}  // namespace

Exit compare(const CompareOptions& options) {
  const Comparison comparison = measure(options);
  fputs((options.format == "json" ? as_json(comparison) : as_table(comparison)).c_str(), stdout);
  return Exit::kSuccess;
}

}  // namespace netshm::tool
