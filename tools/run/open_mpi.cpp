#include "tools/run/open_mpi.hpp"

#include <algorithm>
#include <map>
#include <regex>

#include "core/settings/spellings.hpp"
#include "tools/run/command_line.hpp"
#include "tools/run/open_mpi_program.hpp"
#include "tools/support/posix.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

/// How many words follow an option of mpirun. Nothing for one that we do not know, or that can
/// change which program or library runs, as --wdir, --path, --app and --tune can.
std::optional<size_t> values_after(const std::string& option) {
  static const std::regex kByCount[] = {
      std::regex("--?(allow-run-as-root|oversubscribe|use-hwthread-cpus|report-bindings|tag-output|"
                 "timestamp-output|display-map|display-allocation|nolocal|q|quiet|v|verbose)"),
      std::regex("--?(n|np|c|N|npernode|npersocket|H|host|hostfile|machinefile|rankfile|map-by|"
                 "rank-by|bind-to|cpu-set|x|prefix|timeout|output|output-filename|display|stdin)"),
      std::regex("--?(mca|gmca|omca|prtemca|pmixmca)")};
  for (size_t count = 0; count < std::size(kByCount); ++count) {
    if (std::regex_match(option, kByCount[count])) return count;
  }
  return {};
}

/// The program of each part of `-n 1 ./a : -n 3 ./b`. It is empty if one cannot be told.
Command programs_in(std::span<const std::string> arguments) {
  Command programs;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].starts_with('-')) {
      const auto values = values_after(arguments[i]);
      if (!values) return {};
      i += *values;
    } else {
      programs.push_back(arguments[i]);
      while (i < arguments.size() && arguments[i] != ":") ++i;
    }
  }
  return programs;
}

/// What can be told of a job before it starts.
class Job {
 public:
  explicit Job(const Command& command) : words_(words_within(command)) {
    const std::set<std::string> words(words_.begin(), words_.end());
    for (const std::string& word : words) {
      if (is_executable(word)) note_program(find_program(word));
      // It may be a file of options or parameters, as for --app and --tune.
      for (const std::string& item : split(word, ',')) {
        if (item != word) words_.push_back(item);
        note_text_of(item);
      }
    }
    for (const char* prefix : {"OMPI_", "PRTE_MCA_", "PMIX_MCA_"}) {
      for (const std::string& name : variables_starting_with(prefix)) {
        words_.push_back(name);
        for (const std::string& value : split(environment(name.c_str()), ',')) {
          words_.push_back(value);
          note_text_of(value);
        }
      }
    }
    for (const char* layer : {"openmpi", "prte", "pmix"}) {
      note_text_of(environment("HOME") + "/." + layer + "/mca-params.conf");
    }
    plain_ = launches_only_known_programs(command);
  }

  /// Whether the command is mpirun itself, and we know every call of every program that it starts.
  bool is_plain() const { return plain_; }

  /// These go by the programs that the command or its scripts name. Others may run too.
  bool uses_open_mpi() const { return !versions_.empty(); }
  bool all_are_before(LibraryVersion version) const {
    return uses_open_mpi() && *versions_.rbegin() < version;
  }
  bool is_open_mpi_5() const { return uses_open_mpi() && *versions_.begin() >= kOpenMpi_5; }
  bool calls(std::initializer_list<std::string_view> parts) const {
    return std::ranges::any_of(programs_, [&](auto& named) { return named.second.calls(parts); });
  }

  /// Whether an option, a variable or a file of parameters has this word, or one that ends in it
  /// after a '/' or a '_'.
  bool mentions(const std::string& name) const {
    return std::ranges::any_of(words_, [&](const std::string& word) {
      return word == name || word.ends_with('/' + name) || word.ends_with('_' + name);
    });
  }

  /// Whether something whose name ends like this is given any value but "no".
  bool switches_on(std::string_view name) const {
    for (size_t i = 0; i + 1 < words_.size(); ++i) {
      if (words_[i].ends_with(name) && parse_switch(words_[i + 1]).value_or(true)) return true;
    }
    return false;
  }

 private:
  void note_program(const std::filesystem::path& file) {
    if (const auto version = version_of_launcher(file)) {
      note_launcher(file, *version);
    } else if (auto program = OpenMpiProgram::inspect(file)) {
      versions_.insert(program->version());
      programs_.emplace(file, std::move(*program));
    }
  }

  void note_launcher(const std::filesystem::path& file, LibraryVersion version) {
    versions_.insert(version);
    launchers_.insert(file);
    for (const char* name : {"openmpi-mca-params.conf", "openmpi-mca-params-override.conf",
                             "prte-mca-params.conf", "pmix-mca-params.conf"}) {
      note_text_of(configuration_folder_of(file) / name);
    }
  }

  void note_text_of(const std::filesystem::path& file) {
    for (const std::string& line : lines_without_comments(file)) add_words(line, words_);
  }

  bool launches_only_known_programs(const Command& command) const {
    const std::set<std::string> wrappers{"env", "nice", "nohup", "stdbuf", "time", "timeout"};
    const auto launcher = std::ranges::find_if(command, [&](const std::string& word) {
      return is_executable(word) && !wrappers.contains(std::filesystem::path(word).filename());
    });
    if (launcher == command.end() || !launchers_.contains(find_program(*launcher))) return false;
    // Another search path would bring other files than those that we have read.
    const std::regex changes_files("^(LD_(LIBRARY_PATH|PRELOAD)=|PATH=|-C|--chdir)");
    const auto is_known = [&](const std::string& word) {
      const auto found = programs_.find(find_program(word));
      return found != programs_.end() && !found->second.hides_calls();
    };
    const Command programs = programs_in({launcher + 1, command.end()});
    return !programs.empty() && std::ranges::all_of(programs, is_known) &&
           std::ranges::none_of(command,
                                [&](auto& word) { return std::regex_search(word, changes_files); });
  }

  std::vector<std::string> words_;
  std::map<std::filesystem::path, OpenMpiProgram> programs_;
  std::set<std::filesystem::path> launchers_;
  std::set<LibraryVersion> versions_;  ///< of both
  bool plain_ = false;
};

bool wants_fault_tolerance(const Job& job) {
  return job.mentions("ft-mpi") || job.switches_on("with-ft") || job.switches_on("ft_enable") ||
         job.switches_on("enable_ft");
}

/// Whether it keeps clear of everything that `pml cm` gets wrong.
bool suits_cm(const Job& job) {
  if (!job.is_plain()) return false;
  // MPIX_Comm_revoke needs no option.
  if (job.is_open_mpi_5()) return !job.calls({"mpix_comm_"});
  // MPI-IO and MPI_Allgatherv make datatypes of their own.
  return !job.calls({"mpi_type_commit", "mpi_file_", "allgatherv", "mrecv", "mpi_cancel"});
}

using McaParameters = std::map<std::string, std::string>;

/// Before 4.1.5, `osc rdma` crashes in MPI_Compare_and_swap on the caller's own part of a window
/// whose ranks share a host. It does so with every btl, but for `vader` under `pml cm`.
void avoid_crash_in_swap(const Job& job, McaParameters& parameters, std::string& notice) {
  const bool threads = job.calls({"mpi_init_thread"}) || job.mentions("OMPI_MPI_THREAD_LEVEL");
  if (!threads) {
    parameters["osc"] = "sm,pt2pt";  // it refuses MPI_THREAD_MULTIPLE
  } else if (suits_cm(job)) {
    parameters["pml"] = "cm";
    parameters["btl"] = "self,vader,ofi";
    parameters["btl_vader_latency"] = "0";  // so it wins over "ofi" wherever it reaches all ranks
  } else if (job.calls({"mpi_win_create"})) {
    notice =
        "Open MPI before 4.1.5 crashes if a rank calls MPI_Compare_and_swap on itself in a "
        "one-host window; OMPI_MCA_osc=sm,pt2pt avoids that, without MPI_THREAD_MULTIPLE";
  }
}

}  // namespace

OpenMpiChoice choose_open_mpi_components(const RunOptions& options) {
  const Job job(options.command);
  std::string notice;
  McaParameters parameters{
      {"pml", "ob1"},
      {"mtl", "ofi"},
      // Open MPI 5 knows its "sm" by the old name too.
      {"btl", options.all ? "self,ofi" : "self,vader,ofi"},
      {"btl_ofi_mode", "2"},  // messages as well as RMA
      // These collectives would take their own ways, past netshm.
      {"coll", "^sm,han,ucc"},
      // Only "sm" makes shared windows. "pt2pt" is gone from 5.
      {"osc", "sm,rdma"},
      // 4.1's "rdma" hands every operation to the btl, which aborts on all but a sum and a swap.
      // In 5 the btl takes signed numbers for unsigned, so that the maximum of 5 and -3 is -3.
      {"osc_rdma_acc_use_amo", "0"},
      // That of "sm", which takes the windows that MPI allocates within a host, is 100. In 4.1
      // "rdma" crashes in a compare-and-swap on such a window.
      {"osc_rdma_priority", options.all && job.is_open_mpi_5() ? "101" : "20"}};

  if (wants_fault_tolerance(job)) {
    parameters["btl"] = "self,vader,tcp";
    notice =
        "this job asks for fault tolerance, and so runs on Open MPI's own TCP: over libfabric, "
        "Open MPI does not outlive a rank";
  } else if (job.is_open_mpi_5() && suits_cm(job)) {
    parameters["pml"] = "cm";
    // Now only windows need the "ofi" btl, which sleeps for a second as it closes. It stays for a
    // user who chooses another pml.
    const bool needs_btl = job.calls({"mpi_win_", "mpi_file_"}) || job.mentions("pml");
    parameters["btl"] = needs_btl ? "self,ofi" : "self";
  } else if (job.all_are_before(kOpenMpi_4_1_5) && job.calls({"mpi_compare_and_swap"})) {
    avoid_crash_in_swap(job, parameters, notice);
  }

  const bool keeps_on_node = parameters["pml"] == "ob1" && !options.all &&
                             !getenv("OMPI_MCA_pml") && !getenv("OMPI_MCA_btl");
  if (notice.empty() && job.uses_open_mpi() && keeps_on_node) {
    notice = "Open MPI keeps on-node messages, as this job gets pml ob1; --all takes them";
    if (job.is_open_mpi_5() && !job.calls({"mpix_comm_"}))
      notice += ". OMPI_MCA_pml=cm is faster, and right if the job never calls MPIX_Comm_revoke";
  }
  return {{parameters.begin(), parameters.end()}, notice};
}

}  // namespace netshm::tool
