// What the processes of a job have told of themselves.
#pragma once

#include <deque>
#include <map>
#include <optional>

#include "core/base/size_classes.hpp"
#include "core/monitor/identity.hpp"
#include "tools/support/fields.hpp"

namespace netshm::tool {

struct PathTotals {
  uint64_t messages = 0;  ///< that were sent, like the bytes
  uint64_t bytes = 0;
};

/// The statistics of endpoints that have ended.
struct Totals {
  static Totals of_context(const Fields& statistics);
  Totals& operator+=(const Totals& other);
  uint64_t messages() const { return net.messages + shm.messages; }
  uint64_t bytes() const { return net.bytes + shm.bytes; }

  size_t contexts = 0;
  PathTotals net, shm;
  uint64_t tcp_bytes = 0;
  uint64_t retransmissions = 0;
  uint64_t received = 0;
  uint64_t unexpected = 0;
  size_classes::Histogram sizes{};
};

struct Process {
  struct Nic {
    uint64_t speed = 0;  ///< in bits a second
    bool is_card = false;
  };

  /// "rank 3", or "process 1234" without a launcher.
  std::string name() const;
  bool has_had_endpoint() const { return !entry.empty(); }
  /// Whether it has ended by a signal or by _exit while it had an endpoint.
  bool has_died() const { return exits_by_signal || (has_hung_up && open_endpoints > 0); }

  std::string host;
  std::string version;
  uint64_t pid = 0;
  std::optional<JobRank> rank;
  std::string entry;   ///< of its first endpoint
  std::string domain;  ///< of the last that has sent over the NIC, unless that had rails
  std::map<std::string, Nic> nics;
  std::string last_refusal;
  std::string why_two_copies;  ///< empty unless a single copy was refused
  bool has_lacked_udp = false;
  size_t open_endpoints = 0;
  bool exits_by_signal = false;
  bool has_hung_up = false;

  Totals totals;
  double seconds = 0;  ///< the life of its oldest endpoint
  double seconds_waited = 0;
};

class Roster {
 public:
  struct Endpoint {
    const Process* process = nullptr;
    bool is_closed = false;
  };

  /// Returns the process that has sent the record, or null if the roster is full.
  const Process* take(size_t caller, const std::string& kind, const Fields& fields);
  const Process* on_hangup(size_t caller);

  const std::deque<Process>& processes() const { return processes_; }
  /// Empty if no process of the job has told of that address.
  Endpoint endpoint_at(const std::string& address) const;
  Totals totals() const;

 private:
  std::deque<Process> processes_;
  std::map<size_t, Process*> by_caller_;
  std::map<std::string, Endpoint> by_address_;
};

}  // namespace netshm::tool
