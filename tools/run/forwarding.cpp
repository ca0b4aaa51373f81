#include "tools/run/forwarding.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>
#include <optional>
#include <regex>

#include "tools/run/open_mpi_program.hpp"
#include "tools/support/posix.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

using VariableNames = std::set<std::string>;

std::string joined(const auto& items, std::string_view separator) {
  return fmt::to_string(fmt::join(items, separator));
}

/// Open MPI 4.1's lists take a name's value from the environment. If that value has a '=', they
/// read it as NAME=VALUE, so such a value goes through a variable that spells just that.
std::vector<std::string> list_items(const VariableNames& names) {
  std::vector<std::string> items;
  for (const std::string& name : names) {
    if (name.starts_with("OMPI_")) continue;  // it takes these by itself
    const std::string value = environment(name.c_str());
    items.push_back(value.find('=') == std::string::npos ? name : "NETSHM_FORWARD_" + name);
    if (items.back() != name)
      setenv(items.back().c_str(), fmt::format("{}={}", name, value).c_str(), 1);
  }
  return items;
}

/// What the -x lines of the user's parameter files and tune files export.
std::vector<std::string> exports_in_files(Command& words) {
  std::string files = fmt::format("{}/.openmpi/mca-params.conf,{}", environment("HOME"),
                                  environment("OMPI_MCA_mca_base_envar_file_prefix"));
  for (const std::string* tune : values_of(words, "-tune")) files += ',' + *tune;
  const std::regex option(R"((?:^|\s)--?x\s+(\w+)(?:\s*(=)\s*("[^"]*"|'[^']*'|\S+))?)");
  std::vector<std::string> items;
  for (const std::string& file : split(files, ',')) {
    for (std::string line : split(read_if_present(file), '\n')) {
      line = line.substr(0, line.find('#'));
      for (std::sregex_iterator next(line.begin(), line.end(), option), end; next != end; ++next) {
        items.push_back(next->format("$1$2$3"));
      }
    }
  }
  return items;
}

/// A parameter's value, from the environment or else from a file.
std::optional<std::string> open_mpi_4_parameter(const std::string& name) {
  if (const char* value = getenv(("OMPI_MCA_" + name).c_str())) return value;
  const std::regex assignment(name + R"(\s*=\s*(.*?)\s*)");
  for (const std::filesystem::path& file :
       {std::filesystem::path(environment("HOME")) / ".openmpi/mca-params.conf",
        configuration_folder_of(find_program("orterun")) / "openmpi-mca-params.conf"}) {
    for (const std::string& line : lines_without_comments(file)) {
      if (std::smatch match; std::regex_match(line, match, assignment)) return match[1];
    }
  }
  return {};
}

constexpr std::string_view kDisguise = "OMPI_NETSHM_";

/// A script's own mca_base_env_list replaces ours. But Open MPI passes on whatever begins with
/// "OMPI_", so the variables travel under such names, and `netshm restore` starts each rank.
void disguise_variables(const VariableNames& names) {
  for (const std::string& name : names) {
    if (name.starts_with("OMPI_")) continue;
    setenv((std::string(kDisguise) + name).c_str(), environment(name.c_str()).c_str(), 1);
  }
  std::string agent = std::filesystem::read_symlink("/proc/self/exe");
  if (agent.find(' ') != std::string::npos) {  // Open MPI would split it there
    fputs("netshm: a script's mca_base_env_list must include $OMPI_MCA_mca_base_env_list\n",
          stderr);
    return;
  }
  agent += " restore --";
  if (const auto theirs = open_mpi_4_parameter("orte_fork_agent")) agent += ' ' + *theirs;
  setenv("OMPI_MCA_orte_fork_agent", agent.c_str(), 1);
}

/// Open MPI 4 refuses its documented mca_base_env_list together with -x, but accepts the internal
/// list in which it gathers the -x lines of files. If the user has the documented list we add to
/// it, and otherwise we fill the internal one.
void tell_open_mpi_4(const VariableNames& names, std::span<std::string> arguments, Command within) {
  constexpr const char* kList = "OMPI_MCA_mca_base_env_list";
  constexpr const char* kListFromFiles = "OMPI_MCA_mca_base_env_list_internal";
  std::vector<std::string> items = list_items(names);

  std::string delimiter = open_mpi_4_parameter("mca_base_env_list_delimiter").value_or("");
  for (const std::string* given : values_of(arguments, "mca_base_env_list_delimiter")) {
    delimiter = *given;
  }
  if (delimiter.empty()) delimiter = ";";
  // The user's items come last, and so have the last word.
  const std::string ours = joined(items, delimiter) + delimiter;
  const auto lists = values_of(arguments, "mca_base_env_list");
  for (std::string* list : lists) list->insert(0, ours);
  const bool in_script = lists.empty() && std::ranges::any_of(within, [](const std::string& word) {
                           return word.ends_with("mca_base_env_list");
                         });
  if (in_script) disguise_variables(names);
  const auto theirs = open_mpi_4_parameter("mca_base_env_list");
  if (in_script || theirs) setenv(kList, (ours + theirs.value_or("")).c_str(), 1);
  if (getenv(kList) || !lists.empty()) return;

  std::ranges::move(exports_in_files(within), std::back_inserter(items));
  setenv(kListFromFiles, joined(items, ";").c_str(), 1);
}

/// PMIx gathers the variables that start with any of these.
void tell_open_mpi_5(const VariableNames& names) {
  constexpr const char* kPrefixes = "PMIX_MCA_pmdl_ompi_include_envars";
  std::string prefixes = getenv(kPrefixes) ? environment(kPrefixes) : "OMPI_,OPAL_";
  prefixes += ",FI_";  // also those that a script sets
  for (const std::string& name : names) {
    if (!name.starts_with("OMPI_") && !name.starts_with("FI_")) prefixes += ',' + name;
  }
  setenv(kPrefixes, prefixes.c_str(), 1);
}

/// MPICH's launcher passes on everything, unless an option narrows that.
void tell_hydra(const VariableNames& names, std::span<std::string> arguments, Command& command) {
  for (const char* option : {"-genvlist", "-envlist"}) {
    for (std::string* list : values_of(arguments, option)) *list += ',' + joined(names, ",");
  }
  for (size_t i = command.size(), first = i - arguments.size(); i-- > first;) {
    if (command[i] != "-genvnone" && command[i] != "-envnone") continue;
    command[i].replace(command[i].size() - 4, 4, "list");
    command.insert(command.begin() + static_cast<ptrdiff_t>(i) + 1, joined(names, ","));
  }
}

/// srun passes on everything too, unless --export or the batch job's own narrows that.
void tell_slurm(const VariableNames& names, std::span<std::string> arguments) {
  const auto widened = [&](const std::string& list) {
    if (strcasecmp(list.c_str(), "ALL") == 0) return list;
    if (strcasecmp(list.c_str(), "NONE") == 0) return joined(names, ",");
    std::string wider = list;
    for (const std::string& name : names) {
      if ((',' + list).find(fmt::format(",{}=", name)) == std::string::npos) wider += ',' + name;
    }
    return wider;
  };
  for (const char* variable : {"SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV"}) {
    if (getenv(variable)) setenv(variable, widened(environment(variable)).c_str(), 1);
  }
  for (std::string* list : values_of(arguments, "--export")) *list = widened(*list);
  const std::string option = "--export=";
  for (std::string& word : arguments) {
    if (word.starts_with(option))
      word.replace(option.size(), std::string::npos, widened(word.substr(option.size())));
  }
}

}  // namespace

void restore_variables() {
  for (const std::string& name : variables_starting_with(kDisguise)) {
    setenv(name.c_str() + kDisguise.size(), environment(name.c_str()).c_str(), 0);
  }
}

void forward_variables(const VariableNames& names, Command& command) {
  const auto mpi_arguments = arguments_of(command, {"mpirun", "mpiexec", "oshrun", "orterun"});
  tell_open_mpi_4(names, mpi_arguments, words_within(command));
  tell_open_mpi_5(names);
  tell_slurm(names, before_program(arguments_of(command, {"srun", "sbatch"})));
  tell_hydra(names, mpi_arguments, command);  // last, as it moves the words
}

}  // namespace netshm::tool
