#include "prov_efa_like/connections/rail_set.hpp"

#include <bitset>

namespace netshm::net {
namespace {

constexpr Duration kSilenceOfQuietRail = 500us;
constexpr Duration kPauseOfQuietRail = 40us;

/// Pairs rails of the same network first and then the rest, each time in the order of the lists.
std::vector<std::pair<size_t, size_t>> match_rails(std::span<const WireRail> left,
                                                   std::span<const WireRail> right) {
  std::vector<std::pair<size_t, size_t>> pairs;
  std::bitset<kMostRails> left_taken;
  std::bitset<kMostRails> right_taken;
  for (const bool any_network : {false, true}) {
    for (size_t i = 0; i < left.size(); ++i) {
      for (size_t j = 0; j < right.size() && !left_taken[i]; ++j) {
        if (right_taken[j] || (!any_network && left[i].network != right[j].network)) continue;
        left_taken[i] = right_taken[j] = true;
        pairs.emplace_back(i, j);
      }
    }
  }
  return pairs;
}

}  // namespace

RailSet::RailSet(std::vector<Rail> rails, const Settings& settings) {
  NETSHM_ASSERT(!rails.empty() && rails.size() <= kMostRails);
  const bool has_tcp =
      std::ranges::all_of(rails, [](const Rail& rail) { return rail.device->tcp_port(); });
  for (Rail& rail : rails) {
    const Device& device = *rail.device;
    const Signature digest = Secret().sign({std::as_bytes(std::span(rail.network))});
    advertised_.push_back({static_cast<uint32_t>(digest.words[0]),
                           static_cast<uint32_t>(device.traits().sizes.front()),
                           WireAddress::of(device.address())});
    if (rails.size() > 1) {
      if (!events_) events_ = make_epoll();
      add_to_epoll(events_, device.fd());
    }
    Member& member =
        *members_.emplace_back(std::make_unique<Member>(std::move(rail), settings.peer_timeout));
    if (!has_tcp) continue;
    member.state.links = &member.links.emplace(*member.device->tcp_port(), settings.tcp == true);
    if (events_) add_to_epoll(events_, member.links->fd());
  }
  busiest_ = members_.front().get();
}

std::vector<RailPair> RailSet::pair_with(const ReceivedHandshake& theirs, bool goes_first) const {
  if (size() == 1 || theirs.rails.size() < 2) return {};
  std::vector<RailPair> pairs;
  for (auto [own, other] : goes_first ? match_rails(advertised_, theirs.rails)
                                      : match_rails(theirs.rails, advertised_)) {
    if (!goes_first) std::swap(own, other);
    if (own == 0 && other == 0) continue;
    const WireRail& remote = theirs.rails[other];
    pairs.push_back({&members_[own]->state, remote.address.unpacked(),
                     std::min(remote.largest_datagram, advertised_[own].largest_datagram)});
  }
  return pairs;
}

/// A poll of a rail can cost a system call, so a quiet rail is polled only now and then.
bool RailSet::is_due(Member& rail, Time now) {
  if (now - rail.arrived_at < kSilenceOfQuietRail) return true;
  if (now < rail.look_at) return false;
  rail.look_at = now + kPauseOfQuietRail;
  return true;
}

WaitFds RailSet::wait_fds() const {
  if (events_) return {events_.get()};
  const Member& only = *members_.front();
  return only.links ? WaitFds{only.device->fd(), only.links->fd()} : WaitFds{only.device->fd()};
}

bool RailSet::arm() {
  bool safe = true;
  for (const auto& member : members_) {
    member->look_at = kAtOnce;  // any rail may end the sleep, so the next poll looks at all
    safe &= member->device->arm();
    if (member->links) member->links->arm();
  }
  return safe;
}

}  // namespace netshm::net
