// Choosing Open MPI's components.
//
// Messages can reach libfabric in two ways. `pml cm` hands matching to us, and is the faster. But
// in 4.1 it sends wrong bytes for some datatypes, never completes an MPI_Ssend that MPI_Mrecv
// takes, and crashes in MPI_Cancel; and in 5 it ignores a revoked communicator. `pml ob1` matches
// by itself, over the `ofi` btl, and does all that rightly. So ob1 is the choice unless the command
// and its programs show that cm is safe.
//
// Neither way outlives a rank: the btl ends a process whose send to the dead one fails. So a job
// that asks for fault tolerance is kept off libfabric.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tools/run/run.hpp"

namespace netshm::tool {

struct OpenMpiChoice {
  std::vector<std::pair<std::string, std::string>> parameters;  ///< without "OMPI_MCA_"
  std::string notice;  ///< what the user should know of it, if anything
};

OpenMpiChoice choose_open_mpi_components(const RunOptions& options);

}  // namespace netshm::tool
