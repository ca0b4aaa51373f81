// How the `netshm` command sees into a running process. While the process has enabled endpoints,
// its progress thread answers the same user and root on the abstract Unix socket
// netshm-inspect.<pid>. docs/tool.md has the format.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "engine/context.hpp"

namespace netshm {

/// An enabled endpoint, as the command sees it.
struct InspectedEndpoint {
  const char* entry;
  std::string address;
  const Settings& settings;
  std::span<const std::unique_ptr<Context>> contexts;
};

/// Never fails, since an endpoint works without being seen.
void start_inspecting(const InspectedEndpoint& endpoint) noexcept;
/// Also logs the endpoint's statistics, if FI_NET_STATS asks for them.
void stop_inspecting(const InspectedEndpoint& endpoint) noexcept;

}  // namespace netshm
