// The lowest layer: batches of unreliable datagrams, and the time. The layers above own no socket
// and no clock, so a simulated device can drive thousands of them.
#pragma once

#include <sys/uio.h>

#include <optional>
#include <vector>

#include "core/base/clock.hpp"
#include "core/tables/address.hpp"

namespace netshm::net {

class RemoteReader;
class TcpLink;
class TcpPort;

constexpr size_t kMostRails = 8;  // devices that a context uses together

/// Where a peer's datagrams go. Behind a NAT that is not the address by which it is known.
struct Route {
  Address remote;
  const Address* local = nullptr;  // on a wildcard device, the address that the peer sends to
  bool single_path = false;        // it expects one source port only, as a NAT does
};

/// Datagrams for one destination. All but the last are `segment` bytes long.
struct Burst {
  const Address& to;
  unsigned path;
  size_t segment;
  std::span<const iovec> parts;
  std::span<const uint16_t> ends;  // for each datagram, the index after its last part
  const Address* from = nullptr;   // an Arrival's `local`; if null, the device chooses
  bool to_silent = false;          // the peer has not answered lately, so its host may be dead
};

/// A buffer of received datagrams. It may hold several, end to end.
struct Arrival {
  Bytes bytes;
  Duration waited{};    // in this host, if the device stamps arrivals
  bool marked = false;  // by a congested router (ECN)
  Bytes source{};       // in the device's address format, if it tells sources
  /// On a wildcard device, the address to which it was sent. It lives as long as the device.
  const Address* local = nullptr;
  TcpLink* link = nullptr;  // if it is a packet that has come over TCP
};

/// The network's word that a datagram of ours did not arrive.
struct IcmpError {
  int error;       // ECONNREFUSED, EMSGSIZE, or another reason why it is unreachable
  size_t largest;  // for EMSGSIZE, the datagram that would have passed
  Bytes quote;     // its first bytes
};

/// Guarded by the context's lock.
class Device {
 public:
  struct Traits {
    /// Datagram sizes to try, from the device's own down to one that every path carries.
    std::vector<size_t> sizes;
    size_t burst_bytes = 0;
    size_t burst_datagrams = 1;
    size_t receive_window = 0;  // bytes that may wait for receive() without loss
    unsigned paths = 1;         // choices that a network may route differently
    bool stamps_arrivals = false;
    bool tells_sources = false;  // of arrivals; without that no NAT can be passed
    bool has_ports = false;      // an address is a host and a port, so on_host_of() works
    bool wildcard = false;       // it receives at every address of the host
  };

  virtual ~Device() = default;

  const Traits& traits() const { return traits_; }
  /// Where datagrams for this device go.
  const Address& address() const { return address_; }
  virtual bool same_host(const Address& one, const Address& other) const = 0;
  /// The port of `address`, at the host of `host`.
  virtual Address on_host_of(const Address& address, const Address& /*host*/) const {
    return address;
  }
  virtual Time now() const { return Clock::now(); }

  /// Returns 0 or an errno: EMSGSIZE if the segment is too long, EAGAIN if the device is full until
  /// writable(), and ENOBUFS if there was no room and nothing will say when there is.
  virtual int send(const Burst& burst) noexcept = 0;
  /// These two are for a device that has returned EAGAIN. The descriptor is readable once there is
  /// room again, and until writable() has said so.
  virtual bool writable() { return true; }
  virtual int room_fd() const { return -1; }
  /// What has arrived, valid until the next call.
  virtual std::span<const Arrival> receive() = 0;
  /// For a device that gets no ICMP errors: checks in some other way whether the process at
  /// `to` is gone, and if so reports one with `quote`. Called on first contact, and when a peer is
  /// silent.
  virtual void ask_if_alive(const Address& /*to*/, Bytes /*quote*/) noexcept {}
  virtual std::optional<IcmpError> take_icmp_error() { return {}; }
  /// Non-zero while the device is out of order, so that nothing will arrive.
  virtual int failure() { return 0; }

  /// Readable when there is something to receive, once armed.
  virtual int fd() const = 0;
  /// Returns false if it is not safe to sleep.
  virtual bool arm() { return true; }
  virtual RemoteReader* remote_reader() { return nullptr; }
  /// Null unless it has TCP beside its datagrams.
  virtual TcpPort* tcp_port() { return nullptr; }

 protected:
  Traits traits_;
  Address address_;
};

}  // namespace netshm::net
