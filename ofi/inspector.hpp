// How the `netshm` command sees into a running process. docs/tool.md has the format.
#pragma once

namespace netshm {

class EndpointCore;

/// Answers on the abstract Unix socket netshm-inspect.<pid>, to the same user and to root, for as
/// long as the process has enabled endpoints. The progress thread does the work.
class Inspector {
 public:
  /// Never fails: an endpoint works without being seen.
  static void add(EndpointCore& core) noexcept;
  /// Also logs the statistics, if FI_NET_STATS asks for that.
  static void withdraw(EndpointCore& core) noexcept;
};

}  // namespace netshm
