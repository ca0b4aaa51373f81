#pragma once

#include "peer_api/transport.hpp"

namespace netshm::net {

/// A connection, as a device's RemoteReader sees it.
class SidebandChannel : public Channel {
 public:
  /// A datagram of at most 192 bytes for the peer's RemoteReader. It may be lost or repeated.
  virtual void send_sideband(Bytes message) noexcept = 0;
  /// The address of the peer's device.
  virtual const Address& locator() const = 0;
  /// As far as the path to it is known to carry.
  virtual size_t largest_datagram() const = 0;

 protected:
  using Channel::Channel;
};

/// Single-copy transfers, for a device that can read a peer's memory. Its channels are all
/// SidebandChannels. Guarded by the context's lock.
class RemoteReader : public SingleCopier {
 public:
  virtual void start(TransportHost& host) = 0;

  /// Longer payloads go by rendezvous.
  virtual size_t eager_limit() const = 0;
  virtual void on_sideband(SidebandChannel& channel, Bytes message) noexcept = 0;
  /// The connection is gone, or leads to another incarnation now.
  virtual void forget(SidebandChannel& channel) noexcept = 0;
  /// Reports the pulls that have ended. Returns whether anything happened.
  virtual bool poll() = 0;
  /// When to poll at the latest, even if the device's descriptor stays quiet.
  virtual Time deadline() const = 0;

 protected:
  ~RemoteReader() = default;
};

}  // namespace netshm::net
