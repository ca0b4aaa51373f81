// How the `netshm` command sees into a running process. While the process has enabled endpoints,
// its progress thread answers the same user and root on the abstract Unix socket
// netshm-inspect.<pid>. Under `netshm run`, each endpoint also reports its start and its end.
#pragma once

#include "ofi/statistics_text.hpp"

namespace netshm {

/// Never fails, since an endpoint works without being seen.
void start_inspecting(const InspectedEndpoint& endpoint) noexcept;
/// Also logs the endpoint's statistics, if FI_NET_STATS asks for them.
void stop_inspecting(const InspectedEndpoint& endpoint) noexcept;

}  // namespace netshm
