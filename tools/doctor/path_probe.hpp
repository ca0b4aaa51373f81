// Plain UDP datagrams that may not be fragmented, and a plain TCP connection, to tell the network's
// faults from netshm's.
#pragma once

#include <string>

#include "tools/support/posix.hpp"

namespace netshm::tool {

/// Sizes are those of IP packets, as an MTU is.
class PathProbe {
 public:
  /// Takes any port that netshm might take on the host of `address`, a sockaddr.
  explicit PathProbe(std::string address);

  const std::string& address() const { return address_; }
  size_t mtu_of(const std::string& interface) const;

  /// Sends a few, in case one is lost.
  void send(const std::string& to, size_t size) const;
  /// Waits briefly for one that the other side has sent already.
  bool arrives(size_t size) const;
  /// Whether the other side's probe, which exists already, takes a TCP connection within a moment.
  bool connects_to(const std::string& to) const;

 private:
  std::string address_;
  Fd socket_;
  Fd listener_;
  size_t header_bytes_;
};

}  // namespace netshm::tool
