// Well-known middleware, and whether it would run. Its calls are in replay/.
#pragma once

#include <string>
#include <vector>

#include "tools/doctor/finding.hpp"

namespace netshm::tool {

std::vector<std::string> client_names();

/// Makes the client's calls in two forked processes, in the environment that `netshm run` would
/// give them, from fi_getinfo through verified transfers to the last fi_close. Call this before
/// libfabric.
Findings replay_client(const std::string& name);

/// How to start it on netshm.
std::string launch_advice(const std::string& name);

}  // namespace netshm::tool
