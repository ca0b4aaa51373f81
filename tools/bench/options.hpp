// What `netshm bench` was asked to do.
#pragma once

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "tools/support/posix.hpp"

namespace netshm::tool {

enum class Operation { kTagged, kWrite, kRead, kFetchAdd };
inline constexpr std::array kOperationNames{"tagged", "write", "read", "fetch-add"};

/// One of the things to compare: a provider with its settings, or another program.
struct Contender {
  enum class IdlePeer { kNone, kLocal, kRemote };

  /// "[builtin:]PROVIDER[,idle=local|remote][,memory=host|cuda][,FI_NAME=VALUE]..." or
  /// "exec:LABEL=COMMAND".
  static Contender parse(const std::string& text);

  std::string label;
  std::string provider;
  bool builtin = false;  ///< libfabric's own, which netshm's plugins would hide
  IdlePeer idle_peer = IdlePeer::kNone;
  bool on_gpu = false;  ///< where its buffers are
  std::vector<std::pair<std::string, std::string>> settings;
  std::string command;  ///< if set, it is run in place of our ranks
};

/// Where ranks run. A benchmark has two sites, which may differ in their core alone.
struct Site {
  std::string netns;  ///< a name under /run/netns or a path; empty for our own
  std::string interface;
  int core = 0;
};
using Sites = std::array<Site, 2>;

/// What all ranks of one benchmark agree on.
struct Parameters {
  std::string test;
  Operation operation = Operation::kTagged;
  size_t max_size = 0;
  size_t count = 0;  ///< of senders, peers or the like; 0 for the test's default
  size_t window = 64;
  Seconds duration{0.05};
  bool verify = false;
};

struct BenchOptions {
  std::vector<Contender> contenders;
  std::vector<std::string> tests;
  std::vector<Operation> operations;
  std::vector<size_t> sizes;  ///< empty for each test's own
  Parameters parameters;      ///< without the test, the operation and the size
  Sites sites;
  std::string server;  ///< HOST:PORT of the second site, if it is another host
  int rounds = 5;
  Seconds timeout{30};
  bool progress = true;
};

/// Each list has one value for both sites, one for each, or none for the default.
Sites make_sites(const std::vector<std::string>& namespaces,
                 const std::vector<std::string>& interfaces, const std::vector<int>& cores);

}  // namespace netshm::tool
