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
inline const char* name_of(Operation operation) {
  return kOperationNames[static_cast<size_t>(operation)];
}

/// One of the things to compare: a provider with its settings, UCX, or another program.
struct Contender {
  /// A peer on this host, or one that forbids shared memory and so is reached over the NIC.
  enum class Neighbour { kNone, kLocal, kRemote };
  static constexpr size_t kLargestCrowd = 1024;
  static constexpr size_t kLargestOffset = 4088;

  /// "[builtin:]PROVIDER[,MODIFIER]...", "ucx[,MODIFIER]..." or "exec:LABEL=COMMAND".
  static Contender parse(const std::string& text);

  /// UCX itself. libfabric's provider of that name is "builtin:ucx".
  bool is_ucx() const { return provider == "ucx" && !builtin; }
  /// libfabric's, with or without a utility provider above it.
  bool is_tcp() const { return provider.starts_with("tcp"); }
  /// Those of busy=, crowd=, memory=shared, more, mpi and touch that it has, as parse() reads them.
  std::vector<std::string> traffic_modifiers() const;
  /// libfabric reads its environment once, so two providers must agree on that.
  bool can_share_a_process_with(const Contender& other) const;

  std::string label;
  std::string provider;
  bool builtin = false;  ///< libfabric's own, which netshm's plugins would hide
  Neighbour idle_peer = Neighbour::kNone;
  Neighbour busy_peer = Neighbour::kNone;
  size_t crowd = 0;        ///< local endpoints that each rank talks to before its partner
  bool on_gpu = false;     ///< where its buffers are
  bool shareable = false;  ///< its buffers are in memory that a peer could map
  bool more = false;       ///< all sends of a window but the last have FI_MORE
  bool as_mpi = false;     ///< directed receives, remote CQ data and selective completion
  bool touches = false;    ///< a sender has just written its payload, and the receiver reads it
  size_t offset = 0;       ///< of its buffers, into their pages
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
  Seconds extension{};  ///< of each test, until its turns have met both near and far cores
  Seconds timeout{30};
  bool progress = true;
};

/// Each list has one value for both sites, one for each, or none for the default.
Sites make_sites(const std::vector<std::string>& namespaces,
                 const std::vector<std::string>& interfaces, const std::vector<int>& cores);

}  // namespace netshm::tool
