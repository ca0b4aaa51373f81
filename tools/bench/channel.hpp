// The stream between the driver and one rank. It is silent while a measurement runs.
//
//   driver                     rank
//   kSetup (remote ranks)  ->
//                          <-  kDone
//   kJob (a size)          ->
//                          <-  kGather    any number of times, during set-up too
//   kGather (everyone's)   ->
//                          <-  kDone (a Sample)
//
// A rank may answer kFailed or kUnavailable at any point. It ends when the stream does.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/support/posix.hpp"

namespace netshm::tool {

struct Frame {
  enum class Kind : char { kSetup = 'S', kJob, kGather, kDone, kFailed, kUnavailable };
  Kind kind;
  std::string body;
};

class Channel {
 public:
  explicit Channel(Fd socket) : socket_(std::move(socket)) {}

  const Fd& socket() const { return socket_; }
  void send(Frame::Kind kind, std::string_view body = {}) const;
  /// Waits for a frame. There is none once the other side has gone.
  std::optional<Frame> receive() const;

 private:
  Fd socket_;
};

/// Joins strings of any bytes into one, and takes them apart again.
std::string pack(const std::vector<std::string>& parts);
std::vector<std::string> unpack(std::string_view packed);

/// `address` is HOST:PORT, or [HOST]:PORT for IPv6.
Fd tcp_connect(const std::string& address);
/// It says so on stderr.
Fd tcp_listen(const std::string& address);

}  // namespace netshm::tool
