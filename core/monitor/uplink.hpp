#pragma once

#include <string>
#include <vector>

#include "core/base/clock.hpp"
#include "core/os/descriptor.hpp"

namespace netshm::monitor {

/// A stream to the `netshm run` that started this process. It takes a Unix socket if that is on
/// this host, and otherwise the first of its addresses that accepts a TCP connection. Nothing is
/// ever read from it, and once it has failed it stays closed.
class Uplink {
 public:
  /// Starts to connect. `where` is FI_NET_MONITOR: "SOCKET-NAME,PORT,ADDRESS,...".
  explicit Uplink(std::string_view where);

  /// Never waits. A line for which there is no room is dropped whole.
  void send(std::string_view line);
  /// Waits until the kernel has all lines, or until the deadline. Returns whether none is left.
  bool flush(Time deadline);

 private:
  bool call_on_this_host();
  void call(const std::string& address, const std::string& port);
  void await_answer(Time deadline);

  std::string local_name_;         // while that socket may yet take our call
  std::vector<Descriptor> calls_;  // until one is answered
  Descriptor socket_;
  std::string unsent_;
};

}  // namespace netshm::monitor
