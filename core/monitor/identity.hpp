// Who this process is in its job. The `netshm` command uses this too.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace netshm {

struct JobRank {
  size_t index = 0;
  size_t count = 0;  // of the job's ranks; 0 if the launcher does not tell
};

/// From the variables of Open MPI, MPICH's family, PMIx and Slurm.
std::optional<JobRank> rank_from_launcher();

std::string host_name();

/// The value as one word of a line of NAME=VALUE fields.
std::string as_field(std::string value);

}  // namespace netshm
