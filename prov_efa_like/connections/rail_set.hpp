#pragma once

#include "core/os/descriptor.hpp"
#include "prov_efa_like/connections/handshake_packet.hpp"
#include "prov_efa_like/reliable/multipath.hpp"

namespace netshm::net {

/// One of the devices that a context uses together.
struct Rail {
  std::unique_ptr<Device> device;
  std::string name;     // of its interface or port
  std::string network;  // the name of its fabric
};

/// A context's rails. The first has the context's address, and all handshakes. Without
/// FI_NET_RAILS it is the only one.
class RailSet {
 public:
  struct Member : Rail {
    Member(Rail rail, Duration peer_timeout)
        : Rail(std::move(rail)), state(*device, peer_timeout) {}

    DeviceState state;
    Time arrived_at;  // of the last datagram
    Time look_at;     // while it is quiet
  };

  RailSet(std::vector<Rail> rails, Duration peer_timeout);

  size_t size() const { return members_.size(); }
  Member& operator[](size_t index) const { return *members_[index]; }

  /// What a hello or a welcome says of them. The first is not sent, but for its network.
  std::span<const WireRail> advertised() const { return advertised_; }
  /// The subflows beside the first. Both sides get the same list if just one `goes_first`.
  std::vector<RailPair> pair_with(const ReceivedHandshake& theirs, bool goes_first) const;

  /// The rail of the last arrival, which every poll looks at first.
  Member& busiest() const { return *busiest_; }
  /// Whether a poll looks at this other one too. That can cost a system call, so a rail that is
  /// quiet has it only now and then.
  static bool is_due(Member& rail, Time now);
  void on_arrival(Member& rail, Time now) {
    rail.arrived_at = now;
    busiest_ = &rail;
  }

  /// As Device's, for all.
  int fd() const { return events_ ? events_.get() : members_.front()->device->fd(); }
  bool arm();

 private:
  std::vector<std::unique_ptr<Member>> members_;
  std::vector<WireRail> advertised_;
  Member* busiest_;
  Descriptor events_;  // if there are several
};

}  // namespace netshm::net
