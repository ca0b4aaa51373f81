// How the `netshm` command sees into a running process. docs/tool.md has the format.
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

/// Answers on the abstract Unix socket netshm-inspect.<pid>, to the same user and to root, for as
/// long as the process has enabled endpoints. The progress thread does the work.
class Inspector {
 public:
  /// Never fails: an endpoint works without being seen.
  static void add(const InspectedEndpoint& endpoint) noexcept;
  /// Also logs the statistics, if FI_NET_STATS asks for that.
  static void withdraw(const InspectedEndpoint& endpoint) noexcept;
};

}  // namespace netshm
