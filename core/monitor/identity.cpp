#include "core/monitor/identity.hpp"

#include <sys/utsname.h>

#include <algorithm>
#include <array>

#include "core/settings/spellings.hpp"

namespace netshm {

std::optional<JobRank> rank_from_launcher() {
  // Slurm comes last, as it may have started only the daemons of an MPI's own launcher. A batch
  // script has SLURM_PROCID too, but is no rank, and has no number of tasks.
  struct Variables {
    const char* index;
    const char* count;
    bool needs_count = false;
  };
  constexpr std::array<Variables, 4> kLaunchers{{{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                                 {"PMI_RANK", "PMI_SIZE"},
                                                 {"PMIX_RANK", "SLURM_STEP_NUM_TASKS"},
                                                 {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", true}}};
  for (const Variables& each : kLaunchers) {
    const auto index = parse_size(setting_text(each.index));
    const auto count = parse_size(setting_text(each.count));
    if (index && (count || !each.needs_count)) return JobRank{*index, count.value_or(0)};
  }
  return {};
}

std::string host_name() {
  utsname names{};
  uname(&names);
  return as_field(names.nodename);
}

std::string as_field(std::string value) {
  std::ranges::replace_if(
      value, [](unsigned char letter) { return letter <= ' '; }, '_');
  return value;
}

}  // namespace netshm
