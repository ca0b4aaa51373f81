#include "tools/bench/command.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "tools/bench/driver.hpp"
#include "tools/bench/server.hpp"
#include "tools/support/settings.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

Operation parse_operation(const std::string& name) {
  const auto* found = std::find(kOperationNames.begin(), kOperationNames.end(), lower_case(name));
  if (found == kOperationNames.end()) {
    throw UsageError(fmt::format("there is no operation '{}': choose {}", name,
                                 fmt::join(kOperationNames, ", ")));
  }
  return static_cast<Operation>(found - kOperationNames.begin());
}

BenchOptions interpret(const BenchArguments& arguments) {
  BenchOptions options{
      .tests = arguments.tests,
      .sizes = parse_sizes(arguments.sizes),
      .parameters = {.count = arguments.count,
                     .window = arguments.window,
                     .duration = Seconds(arguments.seconds),
                     .verify = arguments.verify},
      .sites = make_sites(arguments.namespaces, arguments.interfaces, arguments.cores),
      .server = arguments.connect,
      .rounds = arguments.rounds,
      .extension = Seconds(arguments.extension),
      .timeout = Seconds(arguments.timeout),
      .progress = !arguments.quiet};
  for (std::string& name : options.tests) name = lower_case(name);
  for (const std::string& text : arguments.contenders) {
    options.contenders.push_back(Contender::parse(text));
  }
  for (const std::string& name : arguments.operations) {
    options.operations.push_back(parse_operation(name));
  }
  return options;
}

/// A setting that does nothing would give two equal contenders, and a wrong conclusion.
void check_settings(const std::vector<Contender>& contenders) {
  std::optional<KnownSettings> asked;  // asking takes a moment, so only if there is a setting
  const auto known = [&]() -> const KnownSettings& { return asked ? *asked : asked.emplace(); };
  const auto refuse = [](const std::string& why, const std::string& where) {
    throw UsageError(fmt::format("in {}, {}; `fi_info -e` lists them", where, why));
  };
  for (const Contender& contender : contenders) {
    for (const auto& [name, value] : contender.settings) {
      if (contender.builtin && known().is_built_in(name)) continue;
      std::string why = known().why_ignored(name);
      if (why.empty() && contender.builtin && KnownSettings::looks_ours(name)) {
        why = name + " is a setting of netshm, which builtin: leaves out";
      }
      if (!why.empty()) refuse(why, '\'' + contender.label + '\'');
    }
  }
  for (const std::string& name : variables_starting_with("FI_")) {
    if (!KnownSettings::looks_ours(name) || known().is_built_in(name)) continue;
    if (!known().is_plugins(name)) refuse(known().why_ignored(name), "the environment");
  }
}

void check_distinct(const std::string& drawing, const std::string& results) {
  namespace fs = std::filesystem;
  if (drawing.empty() || results.empty()) return;
  if (fs::weakly_canonical(fs::absolute(drawing)) != fs::weakly_canonical(fs::absolute(results)))
    return;
  throw UsageError(fmt::format("--svg {} would replace the results", drawing));
}

Report load(const std::string& path) try {
  if (access(path.c_str(), R_OK) != 0) throw UsageError(strerror(errno));
  return from_json(read_if_present(path));
} catch (const UsageError& error) {
  throw UsageError(fmt::format("cannot read {}: {}", path, error.what()));
}

}  // namespace

Exit bench(const BenchArguments& arguments) {
  const BenchOptions options = interpret(arguments);
  check_writable(arguments.json_file);
  check_writable(arguments.svg_file);
  check_distinct(arguments.svg_file, arguments.json_file);
  check_distinct(arguments.svg_file, arguments.from);
  if (arguments.from.empty()) check_settings(options.contenders);
  // The driver holds a descriptor for each rank, and some tests open many endpoints.
  set_descriptor_limit(SIZE_MAX);
  if (!arguments.listen.empty()) serve_ranks(arguments.listen, options.sites);

  const Report report = arguments.from.empty() ? run_benchmarks(options) : load(arguments.from);
  const auto render = arguments.format == "json"  ? to_json
                      : arguments.format == "csv" ? to_csv
                                                  : to_table;
  // Write the files first, as printing to a closed pipe ends the process. Print even if they fail.
  try {
    if (!arguments.json_file.empty()) save(arguments.json_file, to_json(report));
    if (!arguments.svg_file.empty()) save(arguments.svg_file, to_svg(report));
  } catch (const std::exception&) {
    fmt::print("{}", render(report));
    throw;
  }
  fmt::print("{}", render(report));
  return arguments.from.empty() ? verdict(report) : Exit::kSuccess;
}

}  // namespace netshm::tool
