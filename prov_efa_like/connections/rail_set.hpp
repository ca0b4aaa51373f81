#pragma once

#include "core/os/descriptor.hpp"
#include "core/settings/settings.hpp"
#include "peer_api/transport.hpp"
#include "prov_efa_like/connections/handshake_packet.hpp"
#include "prov_efa_like/reliable/multipath.hpp"

namespace netshm::net {

/// One of the devices that a context uses together.
struct Rail {
  std::unique_ptr<Device> device;
  std::string name;     // of its interface or port
  std::string network;  // the name of its fabric
};

/// A context's rails. The first has the context's address, and carries the handshakes. Without
/// FI_NET_RAILS it is the only one.
class RailSet {
 public:
  struct Member : Rail {
    Member(Rail rail, Duration peer_timeout)
        : Rail(std::move(rail)), state(*device, peer_timeout) {}

    DeviceState state;
    std::optional<LinkTable> links;
    Time arrived_at;  // of the last datagram
    Time look_at;     // the next poll of a quiet rail
  };

  RailSet(std::vector<Rail> rails, const Settings& settings);

  size_t size() const { return members_.size(); }
  Member& operator[](size_t index) const { return *members_[index]; }

  /// Either all rails have TCP, or none counts as having it.
  bool has_tcp() const { return members_.front()->links.has_value(); }
  template <class Visit>
  void for_each_link_table(Visit&& visit) const {
    for (size_t i = 0; has_tcp() && i < size(); ++i) visit(*members_[i]->links);
  }

  /// What a hello or a welcome says of the rails. The first is in the packet's own fields.
  std::span<const WireRail> advertised() const { return advertised_; }
  /// The subflows beside the first. Both sides get the same list, as exactly one `goes_first`.
  std::vector<RailPair> pair_with(const ReceivedHandshake& theirs, bool goes_first) const;

  /// Calls `poll_one` for each rail that is worth a look, and returns whether anything arrived.
  /// `poll_one` returns the same for its rail, and sets `now`.
  bool poll(const Time& now, const auto& poll_one) {
    const Member* first = busiest_;
    const auto poll_rail = [&](Member& rail) {
      if (!poll_one(rail.state)) return false;
      rail.arrived_at = now;
      busiest_ = &rail;
      return true;
    };
    bool arrived = poll_rail(*busiest_);
    for (size_t i = 0; size() > 1 && i < size(); ++i) {
      if (members_[i].get() != first && is_due(*members_[i], now))
        arrived |= poll_rail(*members_[i]);
    }
    return arrived;
  }

  /// These two are for all rails together.
  WaitFds wait_fds() const;
  bool arm();

 private:
  static bool is_due(Member& rail, Time now);

  std::vector<std::unique_ptr<Member>> members_;
  std::vector<WireRail> advertised_;
  Member* busiest_;    // the rail of the last arrival, which every poll looks at first
  Descriptor events_;  // an epoll set, if there are several rails
};

}  // namespace netshm::net
